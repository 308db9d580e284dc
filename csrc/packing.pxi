# Turning rows of floats into matrices of floats, shorts or bytes.

cdef enum Role:
    POINTS
    ATOMS
    CANDIDATES            # atoms whose products err upward, so that distances are lower bounds

cdef enum:
    SHORT_LENGTH = 32000  # two such vectors have a product within 31 bits
    # Adding 1.5 * 2^23 rounds a float to an integer, and leaves that integer in its low bits.
    ROUNDER = 12582912
    ROUNDER_BITS = 0x4B400000
    FEWEST_TO_PAIR = 12   # words; fewer gain little, and their larger bytes would lose precision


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
        value = v_max(v_max(squares[0], squares[1]), v_max(squares[2], squares[3]))
        largest = v_max(largest, value)
    v_store(out + NORM, total)
    return largest


cdef inline float byte_length(Role role, intp words) noexcept nogil:
    # Rounding moves a vector by at most the root of `words`. By Cauchy-Schwarz, a product and its
    # error bound then fit 16 bits, as does any part of it: 146 * 224 < 2^15. Points have 7 bits, so
    # that two byte products fit too. AVX2 needs both, and the other sets use the same integers.
    # Atoms get the finer steps because their errors do not average out in a cell.
    return (146 if role == POINTS else 224) - 2 * sqrt(words)


cdef inline vec byte_gain(
    Role role, const float* values, intp words, bint narrow, float* out
) noexcept nogil:
    # Measure a vector of items, and return the steps to a unit that `quantize` may use.
    # Narrow entries of a point and an atom add up to a signed byte, so that they can be paired.
    cdef float peak = (50 if narrow else 63) if role == POINTS else (77 if narrow else 127)
    cdef float length = byte_length(role, words)
    cdef vec largest = v_max(measure(values, words, out), v_set(TINY))
    return v_div(v_set(1), v_sqrt(v_max(
        v_mul(v_load(out + NORM), v_set(1 / (length * length))),
        v_mul(largest, v_set(1 / (peak * peak))),
    )))


cdef inline vec as_integer(vec value) noexcept nogil:
    return i_add(v_add(value, v_set(ROUNDER)), i_set(-ROUNDER_BITS))


cdef inline void quantize(
    Role role, const float* values, intp words, vec gain, float* out
) noexcept nogil:
    cdef bint unsigned_bytes = role == POINTS and POINT_BIAS != 0
    # A bias keeps every step positive, so that no byte borrows from the next.
    cdef vec rounder = v_set(ROUNDER + (POINT_BIAS if unsigned_bytes else 128))
    cdef vec square = i_set(<int>(2 * words * POINT_BIAS * POINT_BIAS))
    cdef vec norm = v_load(out + NORM), error = v_set(0), value, step, signed_bytes, scale
    cdef vec starts[2]
    cdef vec rounded[4]
    cdef float drift
    cdef intp word, i
    starts[0], starts[1] = v_set(0), v_set(0)
    square = dot_bytes_start(square, square) if role == POINTS else v_set(0)
    for word in range(words):
        for i in range(4):
            value = v_load(values + (4 * word + i) * BLOCK)
            rounded[i] = v_fma(value, gain, rounder)
            if role != POINTS:
                step = v_sub(rounded[i], rounder)
                square = v_fma(step, step, square)
                starts[i >> 1] = v_fma(step, v_set(-POINT_BIAS), starts[i >> 1])
                value = v_sub(v_mul(value, gain), step)
                error = v_fma(value, value, error)
        value = i_add(
            two_shorts(rounded[0], rounded[2]), i_shift_left(two_shorts(rounded[1], rounded[3]), 8)
        )
        signed_bytes = i_xor(value, i_set(<int>0x80808080))
        value = value if unsigned_bytes else signed_bytes
        v_store(out + word * BLOCK, value)
        if role == POINTS:  # (x + bias) (x - bias) = x^2 - bias^2
            square = dot_bytes(square, value, signed_bytes)
    # With this scale the rounded vector is as long as the true one. If atoms fall just short of
    # that, no squared distance comes out negative.
    square = as_float(BYTES, square) if role == POINTS else square
    scale = v_sqrt(v_div(norm, v_max(square, v_set(1))))
    if role == POINTS:
        v_store(out + SCALE, scale)
        return
    if role == ATOMS:
        v_store(out + SCALE, v_mul(scale, v_set(-1.9999)))
        v_store(out + NORM, v_add(v_load(out + NORM), v_set(TINY)))
    else:
        # With rounding errors e and f, x.c - (x - e).(c - f) = (x - e).f + e.c
        v_store(out + SCALE, v_div(v_set(-2), gain))
        drift = sqrt(words)
        value = v_fma(v_sqrt(error), v_set(byte_length(POINTS, words) + drift), starts[0])
        starts[0] = v_fma(v_mul(v_sqrt(norm), gain), v_set(1.01 * drift), v_add(value, v_set(1)))
    v_store(out + START, dot_bytes_start(as_integer(starts[0]), as_integer(starts[1])))


cdef inline void pair_up(Product product, Role role, intp paired, float* out) noexcept nogil:
    # Make a vector of items ready for `paired_words`, which adds x0 x1 and c0 c1 to their sums.
    cdef vec own = v_set(0), bias = v_set(0), first, second
    cdef float* words = out
    cdef intp i
    if not (CAN_PAIR and paired):
        return
    while words < out + paired * BLOCK:
        first, second = v_load(words), v_load(words + BLOCK)
        # Of bytes, x0 + c1 must be unsigned and x1 + c0 signed, so x0 takes the bias of both.
        if product == BYTES and role == POINTS:
            first = add_bytes(first, i_set(0x40404040))
            second = add_bytes(second, i_set(<int>0xC0C0C0C0))
            v_store(words, first)
            v_store(words + BLOCK, second)
        elif product == BYTES:
            for i in range(2):
                bias = dot_bytes(bias, i_set(0x40404040), second if i else first)
            first, second = i_xor(second, i_set(<int>0x80808080)), first
        own = add_product(product, own, first, second)
        words += 4 * BLOCK
    if product == FLOATS:
        v_store(out + NORM, v_fma(own, v_set(2), v_load(out + NORM)))
    elif role == POINTS:
        v_store(out + START, own)
    else:
        v_store(out + START, i_add(v_load(out + START), i_sub(bias, own)))


cdef void shorten(const float* values, intp words, float* out) noexcept nogil:
    cdef vec gain
    cdef intp word
    measure(values, (words + 1) // 2, out)
    gain = v_div(v_set(SHORT_LENGTH), v_sqrt(v_max(v_load(out + NORM), v_set(TINY))))
    for word in range(words):
        v_store(out + word * BLOCK, two_shorts(
            v_fma(v_load(values + 2 * word * BLOCK), gain, v_set(ROUNDER)),
            v_fma(v_load(values + (2 * word + 1) * BLOCK), gain, v_set(ROUNDER)),
        ))
    v_store(out + SCALE, v_div(v_set(1), gain))


cdef inline intp words_for(Product product, intp size) noexcept nogil:
    return (size + 3) // 4 if product == BYTES else (size + 1) // 2 if product == SHORTS else size


cdef Matrix new_matrix(Scratch scratch, intp count, intp words) except *:
    # Three spare lines let `measure` read floats in fours.
    cdef intp size = round_up(count, BLOCK) // BLOCK * (HEADER + words * BLOCK) + 3 * BLOCK
    return Matrix(scratch.floats(size) + HEADER, count, words, 0)


cdef class Packed:
    """Rows in the layout of the tile. It keeps the rows too, which must not change."""

    cdef Scratch scratch
    cdef Matrix matrix
    cdef Product product
    cdef bint narrow
    cdef const float[:, ::1] rows

    def __init__(self, const float[:, ::1] rows, str form, str role="points", bint pair=False):
        cdef intp count = rows.shape[0], size = rows.shape[1], block, filled, i, k
        cdef Role use = {"points": POINTS, "atoms": ATOMS, "candidates": CANDIDATES}[role]
        self.product = {"float32": FLOATS, "int16": SHORTS, "int8": BYTES}[form]
        if self.product == SHORTS and not HAS_SHORT_DOT:
            self.product = FLOATS
        self.rows = rows
        self.scratch = Scratch()
        self.matrix = new_matrix(self.scratch, count, words_for(self.product, size))
        cdef intp words = self.matrix.words
        # Whether or not this CPU pairs them, so that all CPUs use the same integers.
        self.narrow = use == ATOMS and words >= FEWEST_TO_PAIR
        if CAN_PAIR and pair and self.narrow:
            self.matrix.paired = words & ~3
        cdef float* values = self.scratch.floats(round_up(size, 4) * BLOCK)
        cdef float* out
        cdef float* source
        cdef float* target
        cdef vec gain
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
                    if self.product == FLOATS:
                        measure(source, (size + 3) // 4, target)
                    elif self.product == SHORTS:
                        shorten(source, words, target)
                    elif use == POINTS:
                        gain = byte_gain(POINTS, source, words, False, target)
                        quantize(POINTS, source, words, gain, target)
                    else:
                        gain = byte_gain(use, source, words, self.narrow, target)
                        quantize(use, source, words, gain, target)
                    pair_up(self.product, use, self.matrix.paired, target)
                # Padding is never the nearest candidate, and at a distance of zero from floats.
                if use == CANDIDATES or self.product == FLOATS:
                    for i in range(filled, BLOCK):
                        out[NORM + i] = FAR if use == CANDIDATES else -FAR
