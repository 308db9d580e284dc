# Distances from points to atoms. The lanes are atoms, so each point gets a row of results.

cdef enum Measure:
    ROOTS                 # distances; a point's summary adds them up
    SQUARES               # squared distances; a point's summary holds the lowest, tagged
    DOTS                  # -2 x.c

cdef enum:
    PANEL_TAG = 0xFFF     # the low bits of a summary of squares name the panel that it came from
    SLAB_WORDS = 49152    # of atoms: as many as stay in any second-level cache

cdef struct Table:
    float* values         # a row for each point of a group
    float* summaries      # a vector for each point
    intp pitch            # floats from one row to the next
    intp group            # points that go through all the atoms together
    intp slab             # panels that all the points of a group go through together


cdef Table new_table(Scratch scratch, const Matrix* atoms) except *:
    # The odd pitch keeps the rows in different cache sets. A larger group shares each slab of
    # atoms, and is worth its larger table only if there are several.
    cdef intp pitch = round_up(atoms.count, PANEL) + LANES
    cdef intp slab = max(<intp>1, SLAB_WORDS // (atoms.words * PANEL))
    cdef intp group = ROWS if atoms.count <= slab * PANEL else BLOCK
    return Table(scratch.unset(group * pitch), scratch.unset(group * LANES), pitch, group, slab)


cdef inline void distance_tiles(
    Product product, Measure kind, const float* points, const Matrix* atoms, intp first, intp last,
    float* out, intp pitch, float* summaries,
) noexcept nogil:
    # From ROWS points to some panels of atoms.
    # |x - c|^2 = |x|^2 - 2 x.c + |c|^2, so only the dot product is in the inner loop.
    cdef vec sums[2 * ROWS]
    cdef vec values[2]
    cdef vec scale, value, norms, summary
    cdef intp panel, r, h, words = atoms.words, paired = atoms.paired if kind == ROOTS else 0
    cdef const float* lanes
    for r in range(0 if first else ROWS):
        v_store(summaries + r * LANES, v_set(0 if kind == ROOTS else FAR))
    for panel in range(first, last):
        lanes = item(atoms, panel * PANEL)
        tile(product, points, lanes, 0, paired, words, sums)
        for r in range(ROWS):
            for h in range(2):
                scale = v_set(-2)
                if product == BYTES:
                    scale = v_mul(v_set(points[SCALE + r]), v_load(lanes + SCALE + h * LANES))
                value = as_float(product, sums[2 * r + h])
                if kind == DOTS:
                    value = v_mul(value, scale)
                else:
                    norms = v_add(v_set(points[NORM + r]), v_load(lanes + NORM + h * LANES))
                    value = v_fma(value, scale, norms)
                if kind == ROOTS and product == BYTES:
                    value = v_rough_sqrt(value)
                elif kind == ROOTS:
                    value = v_sqrt(v_max(value, v_set(0)))
                values[h] = value
            for h in range(2):
                v_store(out + r * pitch + panel * PANEL + h * LANES, values[h])
            summary = v_load(summaries + r * LANES)
            if kind == ROOTS:
                v_store(summaries + r * LANES, v_add(summary, v_add(values[0], values[1])))
            elif kind == SQUARES:
                value = i_and(v_min(values[0], values[1]), i_set(~PANEL_TAG))
                value = i_xor(value, i_set(panel & PANEL_TAG))
                v_store(summaries + r * LANES, v_min(summary, value))


cdef inline void distance_slabs(
    Product product, Measure kind, const float* points, intp count, const Matrix* atoms,
    const Table* table,
) noexcept nogil:
    cdef intp panels = (atoms.count + PANEL - 1) // PANEL, first = 0, part
    while first < panels:
        for part in range((count + ROWS - 1) // ROWS):
            distance_tiles(
                product, kind, points + part * ROWS, atoms, first, min(first + table.slab, panels),
                table.values + part * ROWS * table.pitch, table.pitch,
                table.summaries + part * ROWS * LANES,
            )
        first += table.slab


cdef void fill_table(
    Product product, Measure kind, const float* points, intp count, const Matrix* atoms,
    const Table* table,
) noexcept nogil:
    if kind == SQUARES:
        distance_slabs(BYTES, SQUARES, points, count, atoms, table)
    elif kind == ROOTS and product == BYTES:
        distance_slabs(BYTES, ROOTS, points, count, atoms, table)
    elif kind == ROOTS:
        distance_slabs(FLOATS, ROOTS, points, count, atoms, table)
    elif product == BYTES:
        distance_slabs(BYTES, DOTS, points, count, atoms, table)
    else:
        distance_slabs(FLOATS, DOTS, points, count, atoms, table)


def all_distances(Packed points, Packed atoms, float[:, :] out, bint triangle):
    """Write every distance, or its triangle code. Rows of `out` are contiguous.

    Differences cost more than dot products, but stay exact for points close to an atom.
    """
    cdef Scratch scratch = Scratch()
    cdef intp count = atoms.matrix.count, pitch = round_up(count, PANEL) + LANES
    cdef intp part, panel, r, h, j
    cdef float* table = scratch.floats(ROWS * pitch)
    cdef float* row
    cdef float* target
    cdef float mean
    cdef vec total
    cdef vec sums[2 * ROWS]
    with nogil:
        for part in range((points.matrix.count + ROWS - 1) // ROWS):
            for panel in range((count + PANEL - 1) // PANEL):
                tile(
                    DIFFERENCES, item(&points.matrix, part * ROWS),
                    item(&atoms.matrix, panel * PANEL), 0, 0, atoms.matrix.words, sums,
                )
                for r in range(ROWS):
                    for h in range(2):
                        target = table + r * pitch + panel * PANEL + h * LANES
                        v_store(target, v_sqrt(sums[2 * r + h]))
            for r in range(min(<intp>ROWS, points.matrix.count - part * ROWS)):
                row, target = table + r * pitch, &out[part * ROWS + r, 0]
                if not triangle:
                    memcpy(target, row, count * sizeof(float))
                    continue
                v_store(row + count, v_set(0))
                total = v_set(0)
                for j in range((count + LANES - 1) // LANES):
                    total = v_add(total, v_load(row + j * LANES))
                mean = v_total(total) / count
                for j in range(count):
                    target[j] = max(mean - row[j], <float>0)
