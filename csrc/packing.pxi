# Turning rows of floats into matrices of floats, shorts or bytes.

cdef enum Role:
    POINTS
    ATOMS
    CANDIDATES            # atoms whose products err upward, so that distances are lower bounds

cdef float SHORT_LENGTH = 32000  # two such vectors have a product within 31 bits


cdef inline vec two_shorts(vec low, vec high) noexcept nogil:
    # The bias stops a negative low half from borrowing from the high one.
    cdef vec bias = i_set(0x8000)
    return i_xor(i_add(i_add(i_from_float(low), bias), i_shift_left(i_from_float(high), 16)), bias)


cdef inline vec measure(const float* values, intp fours, float* out) noexcept nogil:
    # Store the squared lengths of a vector of items, and return their largest squared entries.
    cdef vec squares[4]
    cdef vec total = v_set(0), largest = v_set(0), value
    cdef intp four, i
    for four in range(fours):
        for i in range(4):
            value = v_load(values + (4 * four + i) * BLOCK)
            squares[i] = v_mul(value, value)
        total = v_add(total, v_add(v_add(squares[0], squares[1]), v_add(squares[2], squares[3])))
        largest = v_max(largest, v_max(v_max(squares[0], squares[1]), v_max(squares[2], squares[3])))
    v_store(out + NORM, total)
    return largest


cdef inline void quantize(Role role, const float* values, intp words, float* out) noexcept nogil:
    # Rounding moves a vector by at most `drift`. Lengths are chosen so that, by Cauchy-Schwarz,
    # a product and its error bound fit 16 bits: 206 * 159 < 2^15. Atoms stay within 64 so that
    # two byte products fit too. AVX2 needs both, and the other sets use the same integers.
    cdef float drift = sqrt(words)
    cdef float point_length = 206 - 2 * drift, atom_length = 159 - 2 * drift
    cdef vec largest = v_max(measure(values, words, out), v_set(TINY))
    cdef vec norm = v_max(v_load(out + NORM), v_set(TINY))
    cdef vec gain = v_min(
        v_div(v_set(point_length if role == POINTS else atom_length), v_sqrt(norm)),
        v_div(v_set(127 if role == POINTS else 64), v_sqrt(largest)),
    )
    cdef vec flip = i_set(0 if role == POINTS and POINT_BIAS else <int>0x80808080)
    cdef vec total = v_set(0), error = v_set(0), scaled, gap, word_bits, start
    cdef vec steps[4]
    cdef intp word, i
    for word in range(words):
        for i in range(4):
            scaled = v_mul(v_load(values + (4 * word + i) * BLOCK), gain)
            steps[i] = i_from_float(scaled)
            if role != POINTS:
                total = v_add(total, v_from_int(steps[i]))
                gap = v_sub(scaled, v_from_int(steps[i]))
                error = v_fma(gap, gap, error)
        word_bits = i_add(
            i_add(i_add(steps[0], i_set(<int>0x80808080)), i_shift_left(steps[1], 8)),
            i_add(i_shift_left(steps[2], 16), i_shift_left(steps[3], 24)),
        )
        v_store(out + word * BLOCK, i_xor(word_bits, flip))
    v_store(out + SCALE, v_div(v_set(1 if role == POINTS else -2), gain))
    if role != POINTS:
        start = v_mul(total, v_set(-POINT_BIAS))
        if role == CANDIDATES:
            # With rounding errors e and f, x.c - (x - e).(c - f) = (x - e).f + e.c
            start = v_fma(v_sqrt(error), v_set(point_length + drift), start)
            start = v_fma(v_mul(v_sqrt(norm), gain), v_set(drift), v_add(start, v_set(1)))
        v_store(out + START, i_from_float(start))


cdef inline vec shorten(const float* values, vec norm, intp words, float* out) noexcept nogil:
    # Return what one step is worth. `out` may be `values`.
    cdef vec gain = v_div(v_set(SHORT_LENGTH), v_sqrt(v_max(norm, v_set(TINY))))
    cdef intp word
    for word in range(words):
        v_store(out + word * BLOCK, two_shorts(
            v_mul(v_load(values + 2 * word * BLOCK), gain),
            v_mul(v_load(values + (2 * word + 1) * BLOCK), gain),
        ))
    return v_div(v_set(1), gain)


cdef inline intp words_for(Product product, intp size) noexcept nogil:
    return (size + 3) // 4 if product == BYTES else (size + 1) // 2 if product == SHORTS else size


cdef Matrix new_matrix(Scratch scratch, intp count, intp words) except *:
    # Three spare lines let `measure` read floats in fours.
    cdef intp size = round_up(count, BLOCK) // BLOCK * (HEADER + words * BLOCK) + 3 * BLOCK
    return Matrix(scratch.floats(size) + HEADER, count, words)


cdef class Packed:
    """Rows in the layout of the tile. It keeps the rows too, which must not change."""

    cdef Scratch scratch
    cdef Matrix matrix
    cdef Product product
    cdef const float[:, ::1] rows

    def __init__(self, const float[:, ::1] rows, str form, str role="points"):
        cdef intp count = rows.shape[0], size = rows.shape[1], block, filled, i, k
        cdef Role use = {"points": POINTS, "atoms": ATOMS, "candidates": CANDIDATES}[role]
        self.product = {"float32": FLOATS, "int16": SHORTS, "int8": BYTES}[form]
        if self.product == SHORTS and not HAS_SHORT_DOT:
            self.product = FLOATS
        self.rows = rows
        self.scratch = Scratch()
        self.matrix = new_matrix(self.scratch, count, words_for(self.product, size))
        cdef intp words = self.matrix.words
        cdef float* values = self.scratch.floats(round_up(size, 4) * BLOCK)
        cdef float* out
        cdef float* source
        cdef float* target
        with nogil:
            for block in range(round_up(count, BLOCK) // BLOCK):
                out = item(&self.matrix, block * BLOCK)
                filled = min(<intp>BLOCK, count - block * BLOCK)
                if filled < BLOCK:
                    memset(values, 0, size * BLOCK * sizeof(float))
                for i in range(filled):
                    for k in range(size):
                        values[k * BLOCK + i] = rows[block * BLOCK + i, k]
                if self.product == FLOATS:
                    memcpy(out, values, size * BLOCK * sizeof(float))
                for i in range(BLOCK // LANES):
                    source, target = values + i * LANES, out + i * LANES
                    if self.product != BYTES:
                        measure(source, (size + 3) // 4, target)
                    if self.product == SHORTS:
                        v_store(target + SCALE, shorten(source, v_load(target + NORM), words, target))
                    elif self.product == BYTES:
                        quantize(use, source, words, target)
                # Padding is never the nearest candidate, and adds nothing to a sum of distances.
                for i in range(filled, BLOCK):
                    out[NORM + i] = INFINITY if use == CANDIDATES else -INFINITY
