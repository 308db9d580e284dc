# The fused pass: a block of positions goes from sample to pooled sums while it is in cache.

cdef enum Activation:
    TRIANGLE
    THRESHOLD
    HARD

cdef struct Work:
    Stage stage
    Search search
    Pool pool
    float* patches        # a block each: normalised,
    float* whitened       # projected,
    float* points         # and in the form of the atoms
    float* rows           # the projected block as plain rows


cdef Layout as_layout(tuple fields) except *:
    return Layout(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5])


cdef class Encoder:
    """A packed projection and dictionary. It never changes, so threads can share it."""

    cdef Packed projection
    cdef Packed atoms
    cdef const float[::1] shifts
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

    def accumulate(
        self, const float[:, :, :, :] samples, const float[::1] floors, tuple layout,
        intp first_column, intp first_span, double[:, :, :, ::1] totals,
    ):
        """Add every position of the samples, which start at `first_column`, to zeroed `totals`."""
        cdef Scratch scratch = Scratch()
        cdef Work work
        cdef Pool* pool = &work.pool
        cdef intp columns = (samples.shape[2] - self.patch_columns) // self.column_step + 1
        cdef intp components = self.projection.matrix.count, positions, sample, block
        pool.layout = as_layout(layout)
        pool.atoms, pool.first_span = self.atoms.matrix.count, first_span
        pool.squares, pool.peaks = self.squares, self.peaks
        pool.run_sums = scratch.floats(pool.atoms + PANEL)
        pool.run_peaks = scratch.floats(pool.atoms + PANEL)
        positions = pool.layout.rows * columns
        work.stage = new_stage(
            scratch,
            Axis(self.patch_rows, self.row_step, pool.layout.rows, samples.strides[1]),
            Axis(self.patch_columns, self.column_step, columns, samples.strides[2]),
            samples.shape[3],
            samples.strides[3],
        )
        work.search = new_search(scratch, self.atoms)
        work.patches = new_matrix(scratch, BLOCK, self.projection.matrix.words).data
        work.whitened = work.points = new_matrix(scratch, BLOCK, components + ROWS).data
        if self.atoms.product == BYTES:
            work.points = new_matrix(scratch, BLOCK, self.atoms.matrix.words).data
        if self.activation == HARD:
            work.rows = scratch.floats(BLOCK * components)
        with nogil:
            for sample in range(samples.shape[0]):
                fill_stage(&work.stage, <const char*>&samples[sample, 0, 0, 0])
                pool.totals, pool.column, pool.cell = &totals[sample, 0, 0, 0], first_column, 0
                pool.left = cell_size(0, pool.layout.grid_rows, pool.layout.rows)
                for block in range(round_up(positions, BLOCK) // BLOCK):
                    self.encode_block(
                        &work, block * BLOCK, min(<intp>BLOCK, positions - block * BLOCK),
                        floors[sample],
                    )

    cdef void encode_block(self, Work* work, intp first, intp count, float floor) noexcept nogil:
        cdef intp vectors = (count + LANES - 1) // LANES, i
        for i in range(vectors):
            load_patches(
                self.projection.product, &work.stage, first + i * LANES,
                min(<intp>LANES, count - i * LANES), floor, work.patches + i * LANES,
            )
        for i in range((count + PANEL - 1) // PANEL):
            project(
                self.projection.product, &self.projection.matrix, &self.shifts[0],
                work.patches + i * PANEL, work.whitened + i * PANEL,
            )
        for i in range(vectors):
            if self.atoms.product == BYTES:
                quantize(
                    POINTS, work.whitened + i * LANES, self.atoms.matrix.words, self.atoms.narrow,
                    work.points + i * LANES,
                )
            else:
                measure(
                    work.whitened + i * LANES, (work.search.size + 3) // 4, work.points + i * LANES
                )
            pair_up(self.atoms.product, POINTS, self.atoms.matrix.paired, work.points + i * LANES)
        if self.activation == HARD:
            self.pool_nearest(work, count)
        else:
            self.pool_graded(work, count)

    cdef void pool_graded(self, Work* work, intp count) noexcept nogil:
        # Both activations are max(0, level - value): the mean distance less a distance, or
        # -threshold less -x.c, for which the atoms come halved.
        cdef const Table* table = &work.search.table
        cdef float levels[BLOCK]
        cdef intp last = round_up(work.pool.atoms, PANEL) - 1
        cdef float share = <float>1 / work.pool.atoms, padding = last + 1 - work.pool.atoms
        cdef intp first = 0, size, i
        while first < count:
            size = min(table.group, count - first)
            fill_table(
                self.atoms.product, ROOTS if self.activation == TRIANGLE else DOTS,
                work.points + first, size, &self.atoms.matrix, table,
            )
            for i in range(size):
                if self.activation == TRIANGLE:
                    levels[i] = v_total(v_load(table.summaries + i * LANES))
                    levels[i] = (levels[i] - padding * table.values[i * table.pitch + last]) * share
                else:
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
