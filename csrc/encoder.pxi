# The fused pass: a block of positions goes from sample to pooled sums while it is in cache.

cdef enum Activation:
    TRIANGLE
    THRESHOLD
    HARD

cdef struct Work:
    Stage stage
    Search search         # for the nearest atom, or else
    Table table           # for all responses
    Pool pool
    float* patches        # a block each: normalised,
    float* whitened       # projected,
    float* points         # and in the form of the atoms
    float* rows           # the projected block as plain rows


cdef Layout as_layout(tuple fields) except *:
    return Layout(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5])


cdef aligned_zeros(tuple shape):
    # Vectors that straddle cache lines take twice as long to store.
    buffer = bytearray(8 * prod(shape) + 64)
    return np.ndarray(shape, np.float64, buffer, (0 - <size_t><char*>buffer) & 63)


cdef class Encoder:
    """A packed projection and dictionary. It never changes, so threads can share it."""

    cdef Packed projection
    cdef Packed atoms
    cdef const float[::1] shifts
    cdef Scratch scratch
    cdef float* weights   # the scales of atoms in bytes,
    cdef float unit       # in multiples of this
    cdef Activation activation
    cdef float threshold
    cdef const int32_t[::1] statistics
    cdef intp patch_rows, patch_columns, row_step, column_step
    cdef readonly bint squares, peaks

    def __init__(
        self, Packed projection, shifts, Packed atoms, activation, threshold, pooling, patch_shape,
        stride,
    ):
        self.projection, self.atoms, self.threshold = projection, atoms, threshold
        self.shifts = np.pad(shifts, (0, ROWS))
        self.activation = {"triangle": TRIANGLE, "threshold": THRESHOLD, "hard": HARD}[activation]
        codes = {"mean": MEAN, "max": MAX, "std": STD}
        self.statistics = np.array([codes[name] for name in pooling], np.int32)
        self.squares, self.peaks = "std" in pooling, "max" in pooling
        self.patch_rows, self.patch_columns = patch_shape
        self.row_step, self.column_step = stride
        self.scratch, self.unit = Scratch(), 1
        self.weights = self.scratch.floats(round_up(atoms.matrix.count, PANEL))
        if self.activation == TRIANGLE and atoms.product == BYTES:
            self.unit = weigh_atoms(&atoms.matrix, self.weights)

    def accumulate(
        self, const float[:, :, :, :] samples, const float[::1] floors, tuple layout,
        intp first_column, intp first_span, intp spans, const int32_t[::1] span_of_column=None,
    ):
        """Return the totals of samples from `first_column` on: (sample, span, plane, cell)."""
        cdef Scratch scratch = Scratch()
        cdef Work work
        cdef Pool* pool = &work.pool
        cdef intp columns = (samples.shape[2] - self.patch_columns) // self.column_step + 1
        cdef intp components = self.projection.matrix.count, positions, sample, block
        work.pool = new_pool(
            scratch, as_layout(layout), self.atoms.matrix.count, self.squares, self.peaks,
            first_span,
        )
        if span_of_column is not None:
            pool.spans = &span_of_column[0]
        result = aligned_zeros((
            samples.shape[0], spans, 1 + self.squares + self.peaks,
            pool.layout.grid_rows * pool.atoms,
        ))
        cdef double[:, :, :, ::1] totals = result
        positions = pool.layout.rows * columns
        work.stage = new_stage(
            scratch,
            Axis(self.patch_rows, self.row_step, pool.layout.rows, samples.strides[1]),
            Axis(self.patch_columns, self.column_step, columns, samples.strides[2]),
            samples.shape[3],
            samples.strides[3],
        )
        if self.activation == HARD:
            work.search = new_search(scratch, self.atoms)
            work.rows = scratch.floats(BLOCK * components)
        else:
            work.table = response_table(scratch, &self.atoms.matrix)
        work.patches = new_matrix(scratch, BLOCK, self.projection.matrix.words).data
        work.whitened = work.points = new_matrix(scratch, BLOCK, components + ROWS).data
        if self.atoms.product == BYTES:
            work.points = new_matrix(scratch, BLOCK, self.atoms.matrix.words).data
        with nogil:
            for sample in range(samples.shape[0]):
                fill_stage(&work.stage, <const char*>&samples[sample, 0, 0, 0])
                pool.totals = &totals[sample, 0, 0, 0]
                begin_column(pool, first_column)
                for block in range(round_up(positions, BLOCK) // BLOCK):
                    self.encode_block(
                        &work, min(<intp>BLOCK, positions - block * BLOCK), floors[sample]
                    )
        return result

    cdef void encode_block(self, Work* work, intp count, float floor) noexcept nogil:
        # Each step runs over the whole block, so that its roots and quotients overlap.
        cdef intp vectors = (count + LANES - 1) // LANES, panels = (vectors + 1) // 2, i
        cdef intp words = self.atoms.matrix.words
        cdef vec gains[BLOCK]
        cdef float* scales
        for i in range(panels):
            load_patches(
                self.projection.product, &work.stage, min(<intp>PANEL, count - i * PANEL), floor,
                work.patches + i * PANEL,
            )
        for i in range(panels):
            project(
                self.projection.product, &self.projection.matrix, &self.shifts[0],
                work.patches + i * PANEL, work.whitened + i * PANEL,
            )
        for i in range(vectors):
            if self.atoms.product == BYTES:
                gains[i] = byte_gain(
                    POINTS, work.whitened + i * LANES, words, self.atoms.narrow,
                    work.points + i * LANES,
                )
            else:
                measure(work.whitened + i * LANES, (words + 3) // 4, work.points + i * LANES)
        for i in range(vectors):
            if self.atoms.product == BYTES:
                quantize(
                    POINTS, work.whitened + i * LANES, words, gains[i], work.points + i * LANES
                )
                scales = work.points + SCALE + i * LANES
                v_store(scales, v_mul(v_load(scales), v_set(self.unit)))
            pair_up(self.atoms.product, POINTS, self.atoms.matrix.paired, work.points + i * LANES)
        if self.activation == HARD:
            self.pool_nearest(work, count)
        else:
            self.pool_graded(work, count)

    cdef void pool_graded(self, Work* work, intp count) noexcept nogil:
        cdef const Table* table = &work.table
        cdef bint triangle = self.activation == TRIANGLE
        cdef float levels[BLOCK]
        cdef intp first = 0, size, i
        while first < count:
            size = min(table.group, count - first)
            fill_responses(
                self.atoms.product, triangle, work.points + first, size, self.atoms.matrix,
                self.weights, table,
            )
            if triangle:
                mean_distances(table, work.pool.atoms, size, levels)
            else:
                for i in range(size):
                    levels[i] = -self.threshold
            pool_shortfalls(&work.pool, table, levels, size)
            first += size

    cdef void pool_nearest(self, Work* work, intp count) noexcept nogil:
        cdef int32_t labels[BLOCK]
        cdef float squares[BLOCK]
        cdef intp size = work.search.size, i, k
        if self.atoms.product == BYTES:
            for i in range(count):
                for k in range(size):
                    work.rows[i * size + k] = work.whitened[k * BLOCK + i]
            screen(&work.search, work.points, work.rows, count, labels, squares)
        else:
            compare_all(work.points, count, &self.atoms.matrix, labels, squares)
        pool_labels(&work.pool, labels, count)

    def finish(
        self, const double[:, :, :, ::1] totals, tuple layout, intp first_span, intp spans,
        float[:, :, ::1] out,
    ):
        """Write the features of the first `spans` totals to `out` (sample, window, feature)."""
        cdef Layout grid = as_layout(layout)
        cdef intp size = out.shape[2] // self.statistics.shape[0], sample, span, i
        with nogil:
            for sample in range(totals.shape[0]):
                for span in range(first_span, first_span + spans):
                    for i in range(self.statistics.shape[0]):
                        write_features(
                            &grid, <Statistic>self.statistics[i],
                            &totals[sample, span - first_span, 0, 0], totals.shape[2],
                            self.atoms.matrix.count, span % grid.grid_columns,
                            &out[sample, span // grid.grid_columns, i * size],
                        )

    def finish_windows(
        self, const double[:, :, ::1] totals, tuple layout, const int32_t[:, ::1] windows,
        intp column_of_grid, float[:, ::1] out,
    ):
        """Write one column of the grid for windows that only move on: (first, stop, columns)."""
        cdef Layout grid = as_layout(layout)
        cdef intp size = out.shape[1] // self.statistics.shape[0], left = 0, reached = 0, row, i
        cdef double[:, ::1] sums = aligned_zeros((totals.shape[1], totals.shape[2]))
        with nogil:
            for row in range(windows.shape[0]):
                slide_window(
                    &totals[0, 0, 0], (1 + self.squares) * sums.shape[1],
                    sums.shape[0] * sums.shape[1], left, windows[row, 0], reached, windows[row, 1],
                    &sums[0, 0],
                )
                left, reached = windows[row, 0], windows[row, 1]
                grid.window = windows[row, 2] * grid.grid_columns
                for i in range(self.statistics.shape[0]):
                    write_features(
                        &grid, <Statistic>self.statistics[i], &sums[0, 0], sums.shape[0],
                        self.atoms.matrix.count, column_of_grid, &out[row, i * size],
                    )
