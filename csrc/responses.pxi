# What the graded activations pool. Both are max(0, level - value): the mean distance less a
# distance, or -threshold less -x.c, for which the atoms come halved.

cdef enum:
    TABLE_FLOATS = 5000   # as many as stay in the first-level cache beside the atoms
    FEW_WORDS = 6         # of the default preset's atoms
    HEAVIEST = 32767


cdef Table response_table(Scratch scratch, const Matrix* atoms) except *:
    # With few atoms a group can hold whole runs, which are then pooled in one step.
    cdef Table table = new_table(scratch, atoms)
    cdef intp group = BLOCK
    while group > table.group and group * table.pitch > TABLE_FLOATS:
        group //= 2
    if group > table.group:
        table.group, table.values = group, scratch.unset(group * table.pitch)
    table.summaries = scratch.floats(BLOCK * LANES)
    return table


cdef float weigh_atoms(const Matrix* atoms, float* weights) noexcept nogil:
    # Write the scales of atoms in bytes as whole multiples of a unit, and return that unit.
    # Rounding down keeps squared distances from coming out negative.
    cdef float unit = -TINY
    cdef intp j
    for j in range(atoms.count):
        unit = min(unit, item(atoms, j)[SCALE] / HEAVIEST)
    for j in range(atoms.count):
        weights[j] = <int32_t>(item(atoms, j)[SCALE] / unit)
    for j in range((atoms.count + LANES - 1) // LANES):
        v_store(weights + j * LANES, as_weight(v_load(weights + j * LANES)))
    return unit


cdef inline void response_tiles(
    Product product, bint triangle, const float* points, const Matrix* atoms, const float* weights,
    intp first, intp last, float* out, intp pitch, float* summaries,
) noexcept nogil:
    # From ROWS points to some panels of atoms: distances, whose sums go to `summaries`, or -2 x.c.
    # |x - c|^2 = |x|^2 - 2 x.c + |c|^2, so only the dot product is in the inner loop.
    cdef vec sums[2 * ROWS]
    cdef vec totals[ROWS]
    cdef vec norms[2]
    cdef vec scales[2]
    cdef vec value, norm, scale
    cdef intp panel, r, h, words = atoms.words, paired = atoms.paired if triangle else 0
    cdef const float* lanes
    for r in range(ROWS):
        totals[r] = v_load(summaries + r * LANES) if first else v_set(0)
    for panel in range(first, last):
        lanes = item(atoms, panel * PANEL)
        tile(product, points, lanes, 0, paired, words, sums)
        for h in range(2):
            norms[h] = v_load(lanes + NORM + h * LANES)
            scales[h] = v_load((weights + panel * PANEL if triangle else lanes + SCALE) + h * LANES)
        for r in range(ROWS):
            norm, scale = v_set(points[NORM + r]), v_set(points[SCALE + r])
            for h in range(2):
                value = sums[2 * r + h]
                if triangle and product == BYTES:
                    value = dot_bytes_fma(value, scales[h], scale, v_add(norm, norms[h]))
                    value = v_rough_sqrt(value)
                elif triangle:
                    value = v_sqrt(v_max(v_fma(value, v_set(-2), v_add(norm, norms[h])), v_set(0)))
                elif product == BYTES:
                    value = v_mul(as_float(BYTES, value), v_mul(scale, scales[h]))
                else:
                    value = v_mul(value, v_set(-2))
                v_store(out + r * pitch + panel * PANEL + h * LANES, value)
                totals[r] = v_add(totals[r], value)
    for r in range(ROWS if triangle else 0):
        v_store(summaries + r * LANES, totals[r])


cdef inline void response_slabs(
    Product product, bint triangle, const float* points, intp count, Matrix atoms,
    const float* weights, Table table,
) noexcept nogil:
    cdef intp panels = (atoms.count + PANEL - 1) // PANEL, first = 0, row
    while first < panels:
        row = 0
        while row < count:
            response_tiles(
                product, triangle, points + row, &atoms, weights, first,
                min(first + table.slab, panels), table.values + row * table.pitch, table.pitch,
                table.summaries + row * LANES,
            )
            row += ROWS
        first += table.slab


cdef void fill_responses(
    Product product, bint triangle, const float* points, intp count, Matrix atoms,
    const float* weights, const Table* table,
) noexcept nogil:
    if not triangle and product == BYTES:
        response_slabs(BYTES, False, points, count, atoms, weights, table[0])
    elif not triangle:
        response_slabs(FLOATS, False, points, count, atoms, weights, table[0])
    elif product != BYTES:
        response_slabs(FLOATS, True, points, count, atoms, weights, table[0])
    elif atoms.words == FEW_WORDS and LANES > 4:  # SSE2's long products only lose by it
        atoms.words, atoms.paired = FEW_WORDS, 0  # constants, so that the tile is unrolled
        response_slabs(BYTES, True, points, count, atoms, weights, table[0])
    else:
        response_slabs(BYTES, True, points, count, atoms, weights, table[0])


cdef inline void mean_distances(
    const Table* table, intp atoms, intp count, float* out
) noexcept nogil:
    cdef intp last = round_up(atoms, PANEL) - 1, part, i
    cdef float share = <float>1 / atoms, padding = last + 1 - atoms
    cdef vec square[LANES]
    for part in range((count + LANES - 1) // LANES):
        for i in range(LANES):
            square[i] = v_load(table.summaries + (part * LANES + i) * LANES)
        v_store(out + part * LANES, v_mul(totals_of(square), v_set(share)))
    for i in range(count if padding else 0):
        out[i] -= padding * share * table.values[i * table.pitch + last]
