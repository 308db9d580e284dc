# From responses to features.
#
# Responses are summed once for each *run*: the positions of one column within one row of the
# grid. A finished run is added to every *span* that covers its column, where span
# window * grid_columns + column_of_grid is a range of columns. A span's totals are float64 planes:
# the sum of its runs, then the sum of their squares and their maximum if those are needed.
# Where windows overlap much, the caller names one span for each column instead, and a window's
# totals are those of the window before, plus the spans that enter and minus those that leave.

cdef enum Statistic:
    MEAN
    MAX
    STD

cdef enum:
    MOST_ROWS = 16        # summed in one step; more would lose digits to cancellation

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
    bint is_begun         # whether those hold part of the run
    double* totals        # span, plane, row of the grid, atom
    intp first_span
    const int32_t* spans  # of each column and one more, or NULL to follow the layout
    intp column
    double** covering     # the totals of the spans that cover the column, and then NULL
    intp* heights         # of the cells
    intp cell             # the row of the grid
    intp left             # positions until the run ends


cdef inline intp cell_size(intp cell, intp cells, intp positions) noexcept nogil:
    # Position i lies in cell i * cells // positions.
    return ((cell + 1) * positions + cells - 1) // cells - (cell * positions + cells - 1) // cells


cdef Pool new_pool(
    Scratch scratch, Layout layout, intp atoms, bint squares, bint peaks, intp first_span
) except *:
    cdef Pool pool
    cdef intp cell
    pool.layout, pool.atoms, pool.first_span = layout, atoms, first_span
    pool.squares, pool.peaks, pool.is_begun, pool.spans = squares, peaks, False, NULL
    pool.run_sums = scratch.floats(2 * round_up(atoms, PANEL))
    pool.run_peaks = pool.run_sums + round_up(atoms, PANEL)
    pool.covering = <double**>scratch.indices(min(layout.window // layout.hop, layout.windows) + 2)
    pool.heights = scratch.indices(layout.grid_rows)
    for cell in range(layout.grid_rows):
        pool.heights[cell] = cell_size(cell, layout.grid_rows, layout.rows)
    return pool


cdef void begin_column(Pool* pool, intp column) noexcept nogil:
    cdef const Layout* layout = &pool.layout
    cdef intp size = (1 + pool.squares + pool.peaks) * layout.grid_rows * pool.atoms, span
    cdef intp window = min(column // layout.hop, layout.windows - 1), count = 0
    if pool.spans:
        pool.covering[0], window, count = pool.totals + pool.spans[column] * size, -1, 1
    while window >= 0 and column - window * layout.hop < layout.window:
        span = window * layout.grid_columns - pool.first_span
        span += (column - window * layout.hop) * layout.grid_columns // layout.window
        pool.covering[count] = pool.totals + span * size
        window, count = window - 1, count + 1
    pool.covering[count] = NULL
    pool.column, pool.cell, pool.left = column, 0, pool.heights[0]


cdef inline void add_shortfalls(
    bint peaks, intp width, const Pool* pool, intp first, const float* values, intp pitch,
    const float* levels, intp count,
) noexcept nogil:
    # Add max(0, level - value), which is level - min(level, value), for `count` rows to the run.
    # This is for `width` vectors from atom `first`: a constant, so the sums stay in registers.
    cdef vec sums[8]
    cdef vec highest[8]
    cdef vec level = v_set(levels[0]), total = level, capped
    cdef float* run_sums = pool.run_sums + first
    cdef float* run_peaks = pool.run_peaks + first
    cdef bint is_begun = pool.is_begun
    cdef intp i, j
    values += first
    for j in range(width):
        sums[j] = v_min(level, v_load(values + j * LANES))
        highest[j] = v_sub(level, sums[j])
    for i in range(1, count):
        level, values = v_set(levels[i]), values + pitch
        total = v_add(total, level)
        for j in range(width):
            capped = v_min(level, v_load(values + j * LANES))
            sums[j], highest[j] = v_add(sums[j], capped), v_max(highest[j], v_sub(level, capped))
    for j in range(width):
        sums[j] = v_sub(total, sums[j])
    for j in range(width if is_begun else 0):
        sums[j] = v_add(sums[j], v_load(run_sums + j * LANES))
        highest[j] = v_max(highest[j], v_load(run_peaks + j * LANES))
    for j in range(width):
        v_store(run_sums + j * LANES, sums[j])
        if peaks:
            v_store(run_peaks + j * LANES, highest[j])


cdef void pool_shortfalls(
    Pool* pool, const Table* table, const float* levels, intp count
) noexcept nogil:
    cdef const float* values = table.values
    cdef intp atoms = round_up(pool.atoms, PANEL), pitch = table.pitch, size, first
    while count:
        size, first = min(pool.left, count, <intp>MOST_ROWS), 0
        while first + 8 * LANES <= atoms and not pool.peaks:
            add_shortfalls(False, 8, pool, first, values, pitch, levels, size)
            first += 8 * LANES
        while first < atoms:
            if pool.peaks:
                add_shortfalls(True, 2, pool, first, values, pitch, levels, size)
            else:
                add_shortfalls(False, 2, pool, first, values, pitch, levels, size)
            first += PANEL
        values, levels, count = values + size * pitch, levels + size, count - size
        pool.is_begun, pool.left = True, pool.left - size
        if pool.left == 0:
            end_run(pool)


cdef void pool_labels(Pool* pool, const int32_t* labels, intp count) noexcept nogil:
    cdef intp i
    for i in range(count):
        if not pool.is_begun:
            memset(pool.run_sums, 0, pool.atoms * sizeof(float))
            if pool.peaks:
                memset(pool.run_peaks, 0, pool.atoms * sizeof(float))
        pool.run_sums[labels[i]] += 1
        pool.run_peaks[labels[i]] = 1
        pool.is_begun, pool.left = True, pool.left - 1
        if pool.left == 0:
            end_run(pool)


cdef inline void end_run(Pool* pool) noexcept nogil:
    cdef intp atoms = pool.atoms, plane = pool.layout.grid_rows * atoms, j
    cdef const float* sums = pool.run_sums
    cdef const float* peaks = pool.run_peaks
    cdef double** span = pool.covering
    cdef double* totals
    while span[0]:
        totals = span[0] + pool.cell * atoms
        if pool.squares:
            for j in range(atoms):
                totals[j] += sums[j]
                totals[plane + j] += <double>sums[j] * sums[j]
        else:
            for j in range(atoms):
                totals[j] += sums[j]
        if pool.peaks:
            totals += (1 + pool.squares) * plane
            for j in range(atoms):
                totals[j] = max(totals[j], <double>peaks[j])
        span += 1
    pool.is_begun, pool.cell = False, pool.cell + 1
    if pool.cell == pool.layout.grid_rows:
        begin_column(pool, pool.column + 1)
    pool.left = pool.heights[pool.cell]


cdef void slide_window(
    const double* spans, intp summed, intp size, intp left, intp first, intp reached, intp stop,
    double* totals,
) noexcept nogil:
    # From the totals of spans [left, reached) to those of [first, stop). Of a span's `size`
    # values the first `summed` are sums, and the rest are maxima.
    cdef intp span, j
    if first >= reached:
        memset(totals, 0, summed * sizeof(double))
        left = reached = first
    for span in range(left, first):
        for j in range(summed):
            totals[j] -= spans[span * size + j]
    for span in range(reached, stop):
        for j in range(summed):
            totals[j] += spans[span * size + j]
    memset(totals + summed, 0, (size - summed) * sizeof(double))
    for span in range(first, stop if size > summed else first):
        for j in range(summed, size):
            totals[j] = max(totals[j], spans[span * size + j])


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
