# The nearest atom, always decided by float32 differences; the first one wins a tie.

cdef struct Search:
    const Matrix* atoms
    const float* rows     # the atoms as plain rows
    intp size
    Table table
    int32_t* hits         # pairs: the first atom of a vector, and a mask of its lanes
    float tail[LANES]     # 1 in the lanes of a row's last vector that no other vector covers


cdef Search new_search(Scratch scratch, Packed atoms) except *:
    cdef Search search
    cdef intp lane
    search.atoms = &atoms.matrix
    search.rows = &atoms.rows[0, 0]
    search.size = atoms.rows.shape[1]
    search.table = new_table(scratch, &atoms.matrix)
    search.hits = <int32_t*>scratch.floats(2 * (search.table.pitch // LANES))
    for lane in range(LANES):
        search.tail[lane] = lane >= LANES - search.size % LANES
    return search


cdef void compare_all(
    const float* points, intp count, const Matrix* atoms, int32_t* labels, float* squares
) noexcept nogil:
    # For a block of float points. The lanes are points, so few atoms waste none.
    cdef vec sums[2 * ROWS]
    cdef vec best[2]
    cdef vec where[2]
    cdef intp panel, part, r, h
    for panel in range((count + PANEL - 1) // PANEL):
        for h in range(2):
            best[h], where[h] = v_set(INFINITY), i_set(0)
        for part in range((atoms.count + ROWS - 1) // ROWS):
            tile(DIFFERENCES, item(atoms, part * ROWS), points + panel * PANEL, 0, atoms.words, sums)
            for r in range(ROWS):
                if part * ROWS + r < atoms.count:
                    for h in range(2):
                        where[h] = v_if_less(
                            sums[2 * r + h], best[h], i_set(part * ROWS + r), where[h]
                        )
                        best[h] = v_min(sums[2 * r + h], best[h])
        for h in range(2):
            v_store(<float*>labels + panel * PANEL + h * LANES, where[h])
            v_store(squares + panel * PANEL + h * LANES, best[h])


cdef inline float square_distance(const Search* search, const float* point, intp atom) noexcept nogil:
    cdef const float* row = search.rows + atom * search.size
    cdef intp last = search.size - LANES, i
    cdef vec gap = v_mul(v_sub(v_load(point + last), v_load(row + last)), v_load(search.tail))
    cdef vec total = v_mul(gap, gap)
    for i in range(search.size // LANES):
        gap = v_sub(v_load(point + i * LANES), v_load(row + i * LANES))
        total = v_fma(gap, gap, total)
    return v_total(total)


cdef inline intp collect(const Search* search, const float* bounds, float limit) noexcept nogil:
    # List the vectors with a bound within the limit, without a branch to mispredict.
    cdef int32_t* hits = search.hits
    cdef intp found = 0, i
    cdef unsigned mask
    limit = limit if limit < FLT_MAX else FLT_MAX  # padding stays out even after an overflow
    for i in range((search.atoms.count + LANES - 1) // LANES):
        mask = v_at_most(v_load(bounds + i * LANES), v_set(limit))
        hits[2 * found], hits[2 * found + 1] = i * LANES, mask
        found += mask != 0
    return found


cdef void screen(
    const Search* search, const float* points, const float* rows, intp count, int32_t* labels,
    float* squares,
) noexcept nogil:
    # For a block of byte points, and the same as `rows`. Bytes give a lower bound of every
    # distance. Only atoms whose bound beats the most promising atom's true distance need a look.
    cdef intp first = 0, size, i, hit, atom
    cdef float* bounds
    cdef unsigned mask
    cdef float square
    while first < count:
        size = min(search.table.group, count - first)
        fill_table(BYTES, SQUARES, points + first, size, search.atoms, &search.table)
        for i in range(first, first + size):
            bounds = search.table.values + (i - first) * search.table.pitch
            square = v_lowest(v_load(search.table.summaries + (i - first) * LANES))
            labels[i] = 0
            if collect(search, bounds, square):
                labels[i] = search.hits[0] + lowest_bit(search.hits[1])
            squares[i] = square_distance(search, rows + i * search.size, labels[i])
        for i in range(first, first + size):
            bounds = search.table.values + (i - first) * search.table.pitch
            bounds[labels[i]] = INFINITY
            for hit in range(collect(search, bounds, squares[i])):
                mask = search.hits[2 * hit + 1]
                while mask:
                    atom = search.hits[2 * hit] + lowest_bit(mask)
                    mask &= mask - 1
                    square = square_distance(search, rows + i * search.size, atom)
                    if square < squares[i] or square == squares[i] and atom < labels[i]:
                        labels[i], squares[i] = atom, square
        first += size


def nearest(Packed points, Packed atoms, int32_t[::1] labels, float[::1] squares):
    """Write each point's nearest atom and squared distance. Bytes need 16 features or more."""
    cdef Scratch scratch = Scratch()
    cdef Search search = new_search(scratch, atoms)
    cdef int32_t block_labels[BLOCK]
    cdef float block_squares[BLOCK]
    cdef intp block, first, count
    with nogil:
        for block in range(round_up(points.matrix.count, BLOCK) // BLOCK):
            first = block * BLOCK
            count = min(<intp>BLOCK, points.matrix.count - first)
            if atoms.product == BYTES:
                screen(
                    &search, item(&points.matrix, first), &points.rows[first, 0], count,
                    block_labels, block_squares,
                )
            else:
                compare_all(
                    item(&points.matrix, first), count, &atoms.matrix, block_labels, block_squares
                )
            memcpy(&labels[first], block_labels, count * sizeof(int32_t))
            memcpy(&squares[first], block_squares, count * sizeof(float))


def move_points(
    const float[:, ::1] points, const double[::1] weights, const int32_t[::1] labels,
    int32_t[::1] held, double[:, ::1] sums, double[::1] masses, intp[::1] counts,
):
    """Move points from the totals of cluster `held` (-1: none) to `labels`; return how many."""
    cdef intp size = points.shape[1], moved = 0, i, k, side, cluster
    cdef double weight
    with nogil:
        for i in range(points.shape[0]):
            if labels[i] == held[i]:
                continue
            moved += 1
            for side in range(2):
                cluster = held[i] if side else labels[i]
                weight = -weights[i] if side else weights[i]
                if cluster >= 0 and weight != 0:
                    counts[cluster] += -1 if side else 1
                    masses[cluster] += weight
                    for k in range(size):
                        sums[cluster, k] += weight * points[i, k]
            held[i] = labels[i]
    return moved
