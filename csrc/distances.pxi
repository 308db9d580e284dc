# Distances from points to atoms. The lanes are atoms, so each point gets a row of results.

from libc.math cimport INFINITY, fabs, sqrtf

ctypedef fused real:
    float
    double

ctypedef fused result:
    float
    double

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
    const float* points, const Matrix* atoms, intp first, intp last, float* out, intp pitch,
    float* summaries,
) noexcept nogil:
    # Squared distances from ROWS points to some panels of atoms, all in bytes. A point's summary
    # holds the lowest, tagged.
    # |x - c|^2 = |x|^2 - 2 x.c + |c|^2, so only the dot product is in the inner loop.
    cdef vec sums[2 * ROWS]
    cdef vec values[2]
    cdef vec scale, value, norms
    cdef intp panel, r, h, words = atoms.words
    cdef const float* lanes
    for r in range(0 if first else ROWS):
        v_store(summaries + r * LANES, v_set(FAR))
    for panel in range(first, last):
        lanes = item(atoms, panel * PANEL)
        tile(BYTES, points, lanes, 0, 0, words, sums)
        for r in range(ROWS):
            for h in range(2):
                scale = v_mul(v_set(points[SCALE + r]), v_load(lanes + SCALE + h * LANES))
                norms = v_add(v_set(points[NORM + r]), v_load(lanes + NORM + h * LANES))
                values[h] = v_fma(as_float(BYTES, sums[2 * r + h]), scale, norms)
            for h in range(2):
                v_store(out + r * pitch + panel * PANEL + h * LANES, values[h])
            value = i_and(v_min(values[0], values[1]), i_set(~PANEL_TAG))
            value = i_xor(value, i_set(panel & PANEL_TAG))
            v_store(summaries + r * LANES, v_min(v_load(summaries + r * LANES), value))


cdef void fill_table(
    const float* points, intp count, const Matrix* atoms, const Table* table
) noexcept nogil:
    cdef intp panels = (atoms.count + PANEL - 1) // PANEL, first = 0, part
    while first < panels:
        for part in range((count + ROWS - 1) // ROWS):
            distance_tiles(
                points + part * ROWS, atoms, first, min(first + table.slab, panels),
                table.values + part * ROWS * table.pitch, table.pitch,
                table.summaries + part * ROWS * LANES,
            )
        first += table.slab


cdef Packed likely_candidates(const float[:, ::1] rows):
    # Bytes whose products err upward by five standard deviations of their rounding error, not by
    # the most that it can be, which at 768 features is ten times as much. Each entry of a point
    # or an atom adds a variance of 1/12, and their scales lose about a tenth of a step to each.
    cdef Packed packed = Packed(rows, "int8", "atoms")
    cdef float* atom
    cdef float square, margin  # in steps
    cdef intp j
    for j in range(rows.shape[0]):
        atom = item(&packed.matrix, j)
        square = min(4 * atom[NORM] / max(atom[SCALE] * atom[SCALE], TINY), <float>(224 * 224))
        margin = 5 * sqrt((square + 146 * 146) / 12) + 0.1 * rows.shape[1]
        (<int32_t*>atom)[START] += <int32_t>margin
    for j in range(rows.shape[0], round_up(rows.shape[0], BLOCK)):
        item(&packed.matrix, j)[NORM] = FAR
    return packed


cdef void enter_frame(
    const double* row, const double* origin, double gain, float edge, intp size, float* out
) noexcept nogil:
    cdef intp k
    for k in range(size):
        out[k] = min(max(<float>(row[k] * gain - origin[k] * gain), -edge), edge)


cdef class Centers:
    """Centres in float64, and packed in the float32 frame `(x - origin) * gain`, clipped at `edge`.

    The frame gives most distances. Those that it cannot are taken from the data: below `rounding`
    times the centre's length, over `reach`, or to a centre near the edge.
    """

    cdef Packed packed
    cdef const double[:, ::1] rows
    cdef Scratch scratch
    cdef float* least     # for each centre, the lowest distance to trust
    cdef float most_least
    cdef float reach
    cdef double unit

    def __init__(
        self, const double[:, ::1] rows, str form, bint likely, const double[::1] origin,
        double gain, float edge, float rounding, float reach,
    ):
        cdef intp count = rows.shape[0], size = rows.shape[1], j
        cdef float[:, ::1] framed = np.empty((count, size), np.float32)
        cdef float length
        with nogil:
            for j in range(count):
                enter_frame(&rows[j, 0], &origin[0], gain, edge, size, &framed[j, 0])
        if likely and form == "int8":
            self.packed = likely_candidates(framed)
        else:
            self.packed = Packed(framed, form, "candidates")
        self.rows, self.unit, self.reach, self.scratch = rows, 1 / gain, reach, Scratch()
        self.least = self.scratch.floats(count + LANES)
        for j in range(count):
            length = sqrtf(item(&self.packed.matrix, j)[NORM])
            self.least[j] = FAR if length > edge / 4 else rounding * length + sqrtf(TINY)
            self.most_least = max(self.most_least, self.least[j])


cdef inline bint is_doubtful(Centers centers, intp j, float distance) noexcept nogil:
    return (distance < centers.least[j]) | (distance > centers.reach)


cdef double exact_distance(
    const real* point, const double* center, intp size, double most
) noexcept nogil:
    # Any result over `most` may be cut short. Powers of two keep the squares within float64.
    cdef double total = 0, scale = 1, gap
    cdef intp k
    for k in range(size):
        gap = point[k] - center[k]
        if fabs(gap) > most:
            return fabs(gap)
        total += gap * gap
    if not 1e-280 < total < 1e300:
        scale, total = 2.0**600 if total < 1 else 2.0**-600, 0
        for k in range(size):
            gap = (point[k] - center[k]) * scale
            total += gap * gap
    return sqrt(total) / scale


cdef inline float row_total(const float* row, intp count) noexcept nogil:
    # The row is padded with zeros.
    cdef vec total = v_set(0)
    cdef intp j
    for j in range((count + LANES - 1) // LANES):
        total = v_add(total, v_load(row + j * LANES))
    return v_total(total)


cdef void write_row(
    const real* point, Centers centers, const float* row, bint triangle, double* exact, result* out
) noexcept nogil:
    # Write one point's distances in the units of the data, given those in the frame.
    cdef intp count = centers.rows.shape[0], j
    cdef vec margin = v_set(0), value, reach = v_set(centers.reach)
    cdef double unit = centers.unit, mean = 0
    cdef float level
    for j in range((count + LANES - 1) // LANES):
        value = v_load(row + j * LANES)
        value = v_min(v_sub(value, v_load(centers.least + j * LANES)), v_sub(reach, value))
        margin = v_min(margin, value)
    if v_lowest(margin) < 0 or unit != 1:
        for j in range(count):
            exact[j] = row[j] * unit
            if is_doubtful(centers, j, row[j]):
                exact[j] = exact_distance(
                    point, &centers.rows[j, 0], centers.rows.shape[1], INFINITY
                )
            mean += exact[j] * (1.0 / count)
        for j in range(count):
            out[j] = mean - exact[j] if triangle else exact[j]
        for j in range(count):
            out[j] = max(out[j], <result>0)
    elif triangle:
        level = row_total(row, count) / count
        for j in range(count):
            out[j] = max(level - row[j], <float>0)
    else:
        for j in range(count):
            out[j] = row[j]


cdef void difference_rows(
    const float* points, const Matrix* atoms, float* table, intp pitch
) noexcept nogil:
    # From ROWS points to all atoms. Differences cost more than dot products, but stay exact for
    # points close to an atom.
    cdef vec sums[2 * ROWS]
    cdef intp panel, r, h
    for panel in range((atoms.count + PANEL - 1) // PANEL):
        tile(DIFFERENCES, points, item(atoms, panel * PANEL), 0, 0, atoms.words, sums)
        for r in range(ROWS):
            for h in range(2):
                v_store(table + r * pitch + panel * PANEL + h * LANES, v_sqrt(sums[2 * r + h]))
    for r in range(ROWS):
        v_store(table + r * pitch + atoms.count, v_set(0))


def all_distances(
    const real[:, ::1] data, Packed points, Centers centers, result[:, :] out, bint triangle
):
    """Write every distance, or its triangle code. Rows of `out` are contiguous."""
    cdef Scratch scratch = Scratch()
    cdef const Matrix* atoms = &centers.packed.matrix
    cdef intp pitch = round_up(atoms.count, PANEL) + LANES, i
    cdef float* table = scratch.floats(ROWS * pitch)
    cdef double* exact = <double*>scratch.unset(2 * atoms.count)
    with nogil:
        for i in range(data.shape[0]):
            if i % ROWS == 0:
                difference_rows(item(&points.matrix, i), atoms, table, pitch)
            write_row(&data[i, 0], centers, table + i % ROWS * pitch, triangle, exact, &out[i, 0])
