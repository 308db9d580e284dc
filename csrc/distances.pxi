# Distances from points to atoms. The lanes are atoms, so each point gets a row of results.

cdef enum Measure:
    ROOTS                 # distances; a point's summary adds them up
    SQUARES               # squared distances; a point's summary holds the lowest
    DOTS                  # -2 x.c

cdef enum:
    CACHED_ATOM_WORDS = 65536  # more than this are read once a block, not once a tile

cdef struct Table:
    float* values         # a row for each point of a group
    float* summaries      # a vector for each point
    intp pitch            # floats from one row to the next
    intp group            # points that go through all the atoms together


cdef Table new_table(Scratch scratch, const Matrix* atoms) except *:
    # The odd pitch keeps the rows in different cache sets.
    cdef intp pitch = round_up(atoms.count, PANEL) + LANES
    cdef intp group = ROWS if atoms.count * atoms.words <= CACHED_ATOM_WORDS else BLOCK
    return Table(scratch.floats(group * pitch), scratch.floats(group * LANES), pitch, group)


cdef inline void distance_tiles(
    Product product, Measure kind, const float* points, intp count, const Matrix* atoms,
    const Table* table,
) noexcept nogil:
    # |x - c|^2 = |x|^2 - 2 x.c + |c|^2, so only the dot product is in the inner loop.
    cdef vec sums[2 * ROWS]
    cdef vec values[2]
    cdef vec scale, value
    cdef intp panel, part, r, h, pitch = table.pitch, words = atoms.words
    cdef const float* lanes
    cdef const float* rows
    cdef float* out
    cdef float* summary
    for r in range(round_up(count, ROWS)):
        v_store(table.summaries + r * LANES, v_set(0 if kind == ROOTS else INFINITY))
    for panel in range((atoms.count + PANEL - 1) // PANEL):
        lanes = item(atoms, panel * PANEL)
        for part in range((count + ROWS - 1) // ROWS):
            rows = points + part * ROWS
            out = table.values + part * ROWS * pitch + panel * PANEL
            summary = table.summaries + part * ROWS * LANES
            tile(product, rows, lanes, 0, words, sums)
            for r in range(ROWS):
                for h in range(2):
                    scale = v_set(-2)
                    if product == BYTES:
                        scale = v_mul(v_set(rows[SCALE + r]), v_load(lanes + SCALE + h * LANES))
                    value = as_float(product, sums[2 * r + h])
                    if kind == DOTS:
                        value = v_mul(value, scale)
                    else:
                        value = v_fma(value, scale, v_add(
                            v_set(rows[NORM + r]), v_load(lanes + NORM + h * LANES)
                        ))
                    if kind == ROOTS:
                        value = v_max(value, v_set(TINY))
                        value = v_rough_sqrt(value) if product == BYTES else v_sqrt(value)
                    values[h] = value
                for h in range(2):
                    v_store(out + r * pitch + h * LANES, values[h])
                value = v_load(summary + r * LANES)
                if kind == ROOTS:
                    v_store(summary + r * LANES, v_add(value, v_add(values[0], values[1])))
                elif kind == SQUARES:
                    v_store(summary + r * LANES, v_min(value, v_min(values[0], values[1])))


cdef void fill_table(
    Product product, Measure kind, const float* points, intp count, const Matrix* atoms,
    const Table* table,
) noexcept nogil:
    if kind == SQUARES:
        distance_tiles(BYTES, SQUARES, points, count, atoms, table)
    elif kind == ROOTS and product == BYTES:
        distance_tiles(BYTES, ROOTS, points, count, atoms, table)
    elif kind == ROOTS:
        distance_tiles(FLOATS, ROOTS, points, count, atoms, table)
    elif product == BYTES:
        distance_tiles(BYTES, DOTS, points, count, atoms, table)
    else:
        distance_tiles(FLOATS, DOTS, points, count, atoms, table)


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
                    item(&atoms.matrix, panel * PANEL), 0, atoms.matrix.words, sums,
                )
                for r in range(ROWS):
                    for h in range(2):
                        v_store(table + r * pitch + panel * PANEL + h * LANES, v_sqrt(sums[2 * r + h]))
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
