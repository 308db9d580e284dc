# From responses to features.
#
# Responses are summed once for each *run*: the positions of one column within one row of the
# grid. A finished run is added to every *span* that covers its column, where span
# window * grid_columns + column_of_grid is a range of columns. A span's totals are float64 planes:
# the sum of its runs, then the sum of their squares and their maximum if those are needed.

cdef enum Statistic:
    MEAN
    MAX
    STD

cdef struct Layout:
    intp rows             # of positions
    intp window
    intp hop
    intp windows
    intp grid_rows
    intp grid_columns

cdef struct Pool:
    Layout layout
    intp atoms
    bint squares
    bint peaks
    float* run_sums
    float* run_peaks
    double* totals        # span, plane, row of the grid, atom
    intp first_span
    intp column
    intp cell             # the row of the grid
    intp left             # positions until the run ends


cdef inline intp cell_size(intp cell, intp cells, intp positions) noexcept nogil:
    # Position i lies in cell i * cells // positions.
    return ((cell + 1) * positions + cells - 1) // cells - (cell * positions + cells - 1) // cells


cdef inline void add_shortfalls(
    bint peaks, const Pool* pool, const float* values, intp pitch, const float* levels, intp count
) noexcept nogil:
    # Add max(0, level - value), which is level - min(level, value), for `count` rows to the run.
    cdef vec sums[2]
    cdef vec highest[2]
    cdef vec total = v_set(0), level, capped
    cdef float* run_sums = pool.run_sums
    cdef float* run_peaks = pool.run_peaks
    cdef intp panel, i, h, at
    for i in range(count):
        total = v_add(total, v_set(levels[i])) if i else v_set(levels[i])
    for panel in range((pool.atoms + PANEL - 1) // PANEL):
        for h in range(2):
            sums[h], highest[h] = v_set(0), v_set(0)
        for i in range(count):
            level = v_set(levels[i])
            for h in range(2):
                capped = v_min(level, v_load(values + i * pitch + panel * PANEL + h * LANES))
                sums[h] = v_add(sums[h], capped) if i else capped
                highest[h] = v_max(highest[h], v_sub(level, capped))
        for h in range(2):
            at = panel * PANEL + h * LANES
            v_store(run_sums + at, v_add(v_load(run_sums + at), v_sub(total, sums[h])))
            if peaks:
                v_store(run_peaks + at, v_max(v_load(run_peaks + at), highest[h]))


cdef void pool_shortfalls(
    Pool* pool, const Table* table, const float* levels, intp count
) noexcept nogil:
    cdef intp first = 0, size
    cdef const float* values
    while first < count:
        size = min(pool.left, count - first, <intp>ROWS)
        values = table.values + first * table.pitch
        if pool.peaks:
            add_shortfalls(True, pool, values, table.pitch, levels + first, size)
        elif size == ROWS:  # the usual case, unrolled
            add_shortfalls(False, pool, values, table.pitch, levels + first, ROWS)
        else:
            add_shortfalls(False, pool, values, table.pitch, levels + first, size)
        first += size
        pool.left -= size
        if pool.left == 0:
            end_run(pool)


cdef void pool_labels(Pool* pool, const int32_t* labels, intp count) noexcept nogil:
    cdef intp i
    for i in range(count):
        pool.run_sums[labels[i]] += 1
        pool.run_peaks[labels[i]] = 1
        pool.left -= 1
        if pool.left == 0:
            end_run(pool)


cdef void end_run(Pool* pool) noexcept nogil:
    cdef const Layout* layout = &pool.layout
    cdef intp atoms = pool.atoms, plane = layout.grid_rows * atoms, span, j
    cdef intp window = min(pool.column // layout.hop, layout.windows - 1)
    cdef const float* sums = pool.run_sums
    cdef double* totals
    while window >= 0 and pool.column - window * layout.hop < layout.window:
        span = window * layout.grid_columns - pool.first_span
        span += (pool.column - window * layout.hop) * layout.grid_columns // layout.window
        totals = pool.totals + span * (1 + pool.squares + pool.peaks) * plane + pool.cell * atoms
        for j in range(atoms):
            totals[j] += sums[j]
        if pool.squares:
            totals += plane
            for j in range(atoms):
                totals[j] += <double>sums[j] * sums[j]
        if pool.peaks:
            totals += plane
            for j in range(atoms):
                totals[j] = max(totals[j], <double>pool.run_peaks[j])
        window -= 1
    memset(pool.run_sums, 0, atoms * sizeof(float))
    if pool.peaks:
        memset(pool.run_peaks, 0, atoms * sizeof(float))
    pool.cell += 1
    if pool.cell == layout.grid_rows:
        pool.cell = 0
        pool.column += 1
    pool.left = cell_size(pool.cell, layout.grid_rows, layout.rows)


cdef void write_features(
    const Layout* layout, Statistic statistic, const double* totals, intp planes, intp atoms,
    intp column_of_grid, float* out,
) noexcept nogil:
    # Turn the totals of a span into one statistic of its cells, within a window's features.
    cdef intp plane = layout.grid_rows * atoms, cell, j
    cdef double per_column = 1.0 / cell_size(column_of_grid, layout.grid_columns, layout.window)
    cdef double per_row, mean
    out += column_of_grid * atoms
    for cell in range(layout.grid_rows):
        per_row = 1.0 / cell_size(cell, layout.grid_rows, layout.rows)
        if statistic == MEAN:
            for j in range(atoms):
                out[j] = totals[j] * per_column * per_row
        elif statistic == MAX:
            for j in range(atoms):
                out[j] = totals[(planes - 1) * plane + j]
        else:
            for j in range(atoms):
                mean = totals[j] * per_column
                out[j] = sqrt(max(totals[plane + j] * per_column - mean * mean, 0.0)) * per_row
        totals += atoms
        out += layout.grid_columns * atoms
