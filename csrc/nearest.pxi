# The nearest atom, always decided by float32 differences; the first one wins a tie.

cdef struct Hit:
    uint32_t mask         # of the atoms of a panel
    uint32_t place        # panel * ROWS + point

# Non-negative floats are ordered as their bits are, so the lowest key is the first nearest atom.
cdef union Bits:
    float square
    uint32_t bits

cdef struct Search:
    const Matrix* atoms
    const float* rows     # the atoms as plain rows
    intp size
    Table table
    Hit* hits
    float tail[LANES]     # 1 in the lanes of a row's last vector that no other vector covers


cdef Search new_search(Scratch scratch, Packed atoms) except *:
    cdef Search search
    cdef intp lane
    search.atoms = &atoms.matrix
    search.rows = &atoms.rows[0, 0]
    search.size = atoms.rows.shape[1]
    search.table = new_table(scratch, &atoms.matrix)
    search.hits = <Hit*>scratch.floats(2 * (ROWS * search.table.pitch // PANEL + 1))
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
    cdef const float* rows
    cdef intp panel, part, r, h
    for panel in range((count + PANEL - 1) // PANEL):
        for h in range(2):
            best[h], where[h] = v_set(FAR), i_set(0)
        for part in range((atoms.count + ROWS - 1) // ROWS):
            rows = item(atoms, part * ROWS)
            tile(DIFFERENCES, rows, points + panel * PANEL, 0, 0, atoms.words, sums)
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


cdef inline float square_distance(
    const Search* search, const float* point, intp atom
) noexcept nogil:
    cdef const float* row = search.rows + atom * search.size
    cdef intp last = search.size - LANES, i
    cdef vec gap = v_mul(v_sub(v_load(point + last), v_load(row + last)), v_load(search.tail))
    cdef vec total = v_mul(gap, gap)
    for i in range(search.size // LANES):
        gap = v_sub(v_load(point + i * LANES), v_load(row + i * LANES))
        total = v_fma(gap, gap, total)
    return v_total(total)


cdef inline intp most_promising(
    const float* bounds, const float* summary, intp count
) noexcept nogil:
    # An atom with about the lowest bound. Any atom would do, at the cost of more candidates.
    cdef Bits lowest
    lowest.square = v_lowest(v_load(summary))
    cdef uint32_t lanes = v_at_most(v_load(summary), v_set(lowest.square)) | 1 << (LANES - 1)
    cdef intp atom = min(<intp>(lowest.bits & PANEL_TAG) * PANEL + lowest_bit(lanes), count - 1)
    return min(atom + LANES * (bounds[atom + LANES] < bounds[atom]), count - 1)


cdef inline Hit* collect(
    const Search* search, const float* bounds, float limit, intp point, Hit* hits
) noexcept nogil:
    # Append the panels with a bound within the limit, without a branch to mispredict.
    cdef vec most = v_set(limit if limit < FAR / 2 else FAR / 2)  # no padding, even on overflow
    cdef uint32_t mask
    cdef intp panel
    for panel in range((search.atoms.count + PANEL - 1) // PANEL):
        mask = v_at_most(v_load(bounds + panel * PANEL), most)
        mask |= v_at_most(v_load(bounds + panel * PANEL + LANES), most) << <int>LANES
        hits.mask, hits.place = mask, panel * ROWS + point
        hits += mask != 0
    return hits


cdef inline void settle(
    const Search* search, float* bounds, const float* summaries, const float* rows, intp count,
    int32_t* labels, float* squares,
) noexcept nogil:
    # For up to ROWS points with a lower bound of every distance: only atoms whose bound beats the
    # true distance of the most promising atom need a look.
    cdef intp pitch = search.table.pitch, i, atom
    cdef Hit* hit = search.hits
    cdef Hit* end = search.hits
    cdef uint64_t best[ROWS]
    cdef Bits found
    for i in range(count):
        labels[i] = most_promising(bounds + i * pitch, summaries + i * LANES, search.atoms.count)
    for i in range(count):
        found.square = squares[i] = square_distance(search, rows + i * search.size, labels[i])
        best[i] = <uint64_t>found.bits << 32 | labels[i]
        bounds[i * pitch + labels[i]] = FAR
    for i in range(count):
        end = collect(search, bounds + i * pitch, squares[i], i, end)
    while hit < end:
        i, atom = hit.place % ROWS, hit.place // ROWS * PANEL + lowest_bit(hit.mask)
        found.square = square_distance(search, rows + i * search.size, atom)
        best[i] = min(best[i], <uint64_t>found.bits << 32 | atom)
        hit.mask &= hit.mask - 1
        hit += hit.mask == 0
    for i in range(count):
        found.bits = best[i] >> 32
        labels[i], squares[i] = <int32_t>best[i], found.square


cdef void screen(
    const Search* search, const float* points, const float* rows, intp count, int32_t* labels,
    float* squares,
) noexcept nogil:
    # For a block of points, both in bytes and as plain rows.
    cdef const Table* table = &search.table
    cdef intp part, first, row
    for part in range((count + ROWS - 1) // ROWS):
        first = part * ROWS
        row = first % table.group
        if row == 0:
            fill_table(points + first, min(table.group, count - first), search.atoms, table)
        settle(
            search, table.values + row * table.pitch, table.summaries + row * LANES,
            rows + first * search.size, min(<intp>ROWS, count - first), labels + first,
            squares + first,
        )


cdef void search_exactly(
    const real* point, Centers centers, int32_t* label, double* distance
) noexcept nogil:
    # The frame's choice is usually right, and lets most other centres be dropped at a glance.
    cdef intp size = centers.rows.shape[1], j
    cdef double other
    distance[0] = exact_distance(point, &centers.rows[label[0], 0], size, INFINITY)
    if distance[0] == 0:  # and any equal centre is equal in the frame, where the first has won
        return
    for j in range(centers.rows.shape[0]):
        other = exact_distance(point, &centers.rows[j, 0], size, distance[0])
        if other < distance[0] or (other == distance[0] and j < label[0]):
            label[0], distance[0] = j, other


cdef void search_block(
    const Search* search, Packed points, intp first, intp count, int32_t* labels, float* squares
) noexcept nogil:
    cdef const float* block = item(&points.matrix, first)
    if points.product == BYTES:
        screen(search, block, &points.rows[first, 0], count, labels, squares)
    else:
        compare_all(block, count, search.atoms, labels, squares)


def nearest(
    const real[:, ::1] data, Packed points, Centers centers, int32_t[::1] labels,
    double[::1] distances,
):
    """Write each point's nearest centre and its distance. Bytes need 16 features or more."""
    cdef Scratch scratch = Scratch()
    cdef Search search = new_search(scratch, centers.packed)
    cdef int32_t found[BLOCK]
    cdef float roots[BLOCK]
    cdef intp block, first, count, i
    cdef double unit = centers.unit
    cdef double* out
    cdef vec value, low = v_set(centers.most_least), high = v_set(centers.reach)
    cdef unsigned suspects
    memset(roots, 0, sizeof(roots))
    with nogil:
        for block in range(round_up(data.shape[0], BLOCK) // BLOCK):
            first = block * BLOCK
            count, out, suspects = min(<intp>BLOCK, data.shape[0] - first), &distances[first], 0
            search_block(&search, points, first, count, found, roots)
            for i in range(BLOCK // LANES):
                value = v_sqrt(v_load(roots + i * LANES))
                v_store(roots + i * LANES, value)
                suspects |= v_at_most(value, low) | v_at_most(high, value)
            memcpy(&labels[first], found, count * sizeof(int32_t))
            for i in range(count):
                out[i] = roots[i] * unit
            for i in range(count if suspects else 0):
                if is_doubtful(centers, found[i], roots[i]):
                    search_exactly(&data[first + i, 0], centers, &labels[first + i], out + i)


def closer_pairs(
    Packed points, Centers centers, const float[::1] caps, int32_t[:, ::1] pairs,
    float[::1] shares,
):
    """List each (point, centre) whose squared distance in the frame is below the point's cap.

    `shares` gets that square over the cap. Return how many there are; there is room for all pairs.
    """
    cdef Scratch scratch = Scratch()
    cdef Search search = new_search(scratch, centers.packed)
    cdef const Table* table = &search.table
    cdef bint in_bytes = points.product == BYTES
    cdef intp count = points.matrix.count, group = table.group if in_bytes else ROWS
    cdef intp found = 0, i, atom
    cdef float* row
    cdef float square
    cdef Hit* hit
    cdef Hit* end
    with nogil:
        for i in range(count):
            if i % group == 0 and in_bytes:
                fill_table(item(&points.matrix, i), min(group, count - i), search.atoms, table)
            elif i % group == 0:
                difference_rows(item(&points.matrix, i), search.atoms, table.values, table.pitch)
            row, hit = table.values + i % group * table.pitch, search.hits
            end = collect(&search, row, caps[i] if in_bytes else sqrtf(caps[i]), 0, hit)
            while hit < end:
                atom = hit.place // ROWS * PANEL + lowest_bit(hit.mask)
                hit.mask &= hit.mask - 1
                hit += hit.mask == 0
                if atom >= search.atoms.count:
                    continue
                square = row[atom] * row[atom]
                if in_bytes:
                    square = square_distance(&search, &points.rows[i, 0], atom)
                pairs[found, 0], pairs[found, 1], shares[found] = i, atom, square / caps[i]
                found += square < caps[i]
    return found


def move_points(
    const real[:, ::1] points, const double[::1] weights, const int32_t[::1] labels,
    int32_t[::1] held, double[:, ::1] anchors, double[:, ::1] sums, double[::1] masses,
    intp[::1] counts,
):
    """Move points from the totals of cluster `held` (-1: none) to `labels`; return how many.

    A cluster sums the offsets from its first point, so equal points have an exact mean. Anchors
    and sums are halved, which keeps every difference finite.
    """
    cdef intp size = points.shape[1], moved = 0, i, k, side, cluster
    cdef double weight
    cdef double* anchor
    cdef double* total
    cdef const real* point
    with nogil:
        for i in range(points.shape[0]):
            if labels[i] == held[i]:
                continue
            moved += 1
            for side in range(2):
                cluster = held[i] if side else labels[i]
                weight = -weights[i] if side else weights[i]
                if cluster < 0 or weight == 0:
                    continue
                point, anchor, total = &points[i, 0], &anchors[cluster, 0], &sums[cluster, 0]
                if counts[cluster] == 0:
                    masses[cluster] = 0
                    for k in range(size):
                        anchor[k], total[k] = 0.5 * <double>point[k], 0
                counts[cluster] += -1 if side else 1
                masses[cluster] += weight
                for k in range(size):
                    total[k] += weight * (0.5 * <double>point[k] - anchor[k])
            held[i] = labels[i]
    return moved


def move_centers(
    double[:, ::1] centers, const double[:, ::1] anchors, const double[:, ::1] sums,
    const double[::1] masses, const intp[::1] counts, double gain,
):
    """Move each centre that has points to their mean; return the squared shift in the frame."""
    cdef intp j, k
    cdef double shift = 0, mean, gap, share
    with nogil:
        for j in range(centers.shape[0]):
            if counts[j] == 0 or masses[j] <= 0:
                continue
            share = 1 / masses[j]
            for k in range(centers.shape[1]):
                mean = 2 * (anchors[j, k] + sums[j, k] * share)
                gap = (mean - centers[j, k]) * gain
                shift += gap * gap
                centers[j, k] = mean
    return shift


def pull_centers(
    const real[:, ::1] points, const double[::1] weights, const int32_t[::1] labels,
    double[:, ::1] centers, double[::1] masses,
):
    """Take each point into the running mean of its cluster."""
    cdef intp i, k, size = points.shape[1]
    cdef double share
    cdef double* center
    cdef const real* point
    with nogil:
        for i in range(points.shape[0]):
            if weights[i] == 0:
                continue
            point, center = &points[i, 0], &centers[labels[i], 0]
            if masses[labels[i]] == 0:
                memset(center, 0, size * sizeof(double))
            masses[labels[i]] += weights[i]
            share = weights[i] / masses[labels[i]]
            for k in range(size):  # in halves, whose difference is finite
                center[k] = 2 * (0.5 * center[k] + share * (0.5 * point[k] - 0.5 * center[k]))
