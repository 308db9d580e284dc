cdef extern from "vector.h" nogil:
    ctypedef struct vec:
        pass

    enum:
        LANES
        ROWS
        BLOCK
        POINT_BIAS
        HAS_SHORT_DOT
        CAN_PAIR

    vec v_load(const float*)
    void v_store(float*, vec)
    vec v_set(float)
    vec v_add(vec, vec)
    vec v_sub(vec, vec)
    vec v_mul(vec, vec)
    vec v_div(vec, vec)
    vec v_min(vec, vec)
    vec v_max(vec, vec)
    vec v_fma(vec a, vec b, vec c)                  # a * b + c
    vec v_sqrt(vec)
    vec v_rough_sqrt(vec)                           # of a positive number, to 11 bits or more
    vec v_if_less(vec a, vec b, vec yes, vec no)
    unsigned v_at_most(vec a, vec b)                # a bit for each lane where a <= b
    float v_total(vec)
    float v_lowest(vec)
    vec v_from_int(vec)
    vec v_zip_low(vec a, vec b)                     # a0 b0 a1 b1 ..., from the first halves
    vec v_zip_high(vec a, vec b)                    # the same from the second halves

    vec i_set(int)
    vec i_add(vec, vec)
    vec i_sub(vec, vec)
    vec i_and(vec, vec)
    vec i_xor(vec, vec)
    vec i_shift_left(vec, int bits)

    vec add_bytes(vec, vec)                         # each wraps on its own
    vec two_shorts(vec low, vec high)               # the low halves of both
    vec dot_floats(vec sums, vec a, vec b)          # adds one product to each lane
    vec dot_shorts(vec sums, vec a, vec b)          # adds two products to each lane
    vec dot_bytes_start(vec low, vec high)          # for bytes 0 and 1, and for 2 and 3
    vec dot_bytes(vec sums, vec points, vec atoms)  # adds four products to each lane
    vec dot_bytes_end(vec sums)
    vec as_weight(vec)                              # of a whole float that fits a short
    vec dot_bytes_fma(vec sums, vec weight, vec a, vec b)  # ends them: sums * weight * a + b

    int lowest_bit(unsigned mask)


ctypedef Py_ssize_t intp

cdef float TINY = 1e-30  # keeps roots and quotients of zero finite
cdef float FAR = 3e38    # beyond any squared distance
cdef float[16] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]


cdef inline intp round_up(intp n, intp step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline void transpose(vec* square) noexcept nogil:
    # Of LANES vectors. A round of zips rotates the bits of (vector, lane) by one.
    cdef vec zipped[LANES]
    cdef intp turn, i
    for turn in range(2 + (LANES > 4) + (LANES > 8)):
        for i in range(LANES // 2):
            zipped[2 * i] = v_zip_low(square[i], square[i + LANES // 2])
            zipped[2 * i + 1] = v_zip_high(square[i], square[i + LANES // 2])
        for i in range(LANES):
            square[i] = zipped[i]


cdef inline void fold(vec* square, intp half) noexcept nogil:
    cdef intp i
    for i in range(half):
        square[i] = v_add(
            v_zip_low(square[i], square[i + half]), v_zip_high(square[i], square[i + half])
        )


cdef inline vec totals_of(vec* square) noexcept nogil:
    # Lane i is the total of vector i. The LANES vectors are used up.
    fold(square, 8 if LANES > 8 else 0)
    fold(square, 4 if LANES > 4 else 0)
    fold(square, 2)
    fold(square, 1)
    return square[0]


cdef inline void store_first(float* out, vec values, intp count) noexcept nogil:
    # Store at most `count` lanes.
    cdef float lanes[LANES]
    if count >= LANES:
        v_store(out, values)
    else:
        v_store(lanes, values)
        memcpy(out, lanes, count * sizeof(float))


cdef class Scratch:
    """Hands out buffers that start on a cache line and live as long as it does."""

    cdef list buffers

    def __cinit__(self):
        self.buffers = []

    cdef float* unset(self, intp count) except NULL:
        buffer = PyByteArray_FromStringAndSize(NULL, 4 * count + 64)
        self.buffers.append(buffer)
        return <float*>((<size_t><char*>buffer + 63) & ~<size_t>63)

    cdef float* floats(self, intp count) except NULL:
        return <float*>memset(self.unset(count), 0, 4 * count)

    cdef intp* indices(self, intp count) except NULL:
        return <intp*>self.floats(2 * count)
