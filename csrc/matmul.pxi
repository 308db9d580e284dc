# The matrix product behind every layer of the network, forwards and backwards:
#     c[i, j] += sum over k of a[i, k * a_step] * b[k, j]
#
# Row i of an operand begins at data[index[i] * stride], anywhere in a flat array. The overlapping
# windows of a convolution are therefore rows as they lie, where `tile` or BLAS would need them
# copied out and their gradients added back. Rows of c may overlap. Whole vectors are read and
# written, so b and c need a vector of spare room after their last row.

cdef enum:
    TALL = 6
    WIDE = ROWS // 8 * 2 + 2  # vectors: ROWS is 8 where there are 32 registers

cdef struct Strided:
    float* data
    const intp* index
    intp stride


cdef inline float* row_start(Strided matrix, intp i) noexcept nogil:
    return matrix.data + matrix.index[i] * matrix.stride


cdef inline void strided_tile(
    intp height, intp width, Strided a, intp a_step, Strided b, Strided c,
    intp n_rows, intp n_columns, intp depth,
) noexcept nogil:
    # `height` and `width` are always constants, so `sums` stays in registers.
    cdef intp i, j, k
    cdef const float* rows[TALL]
    cdef vec sums[TALL][WIDE]
    cdef vec lanes[WIDE]
    cdef vec one
    cdef float* out
    for i in range(height):
        rows[i] = row_start(a, i if i < n_rows else 0)
        for j in range(width):
            sums[i][j] = v_set(0)
    for k in range(depth):
        for j in range(width):
            lanes[j] = v_load(row_start(b, k) + j * LANES)
        for i in range(height):
            one = v_set(rows[i][k * a_step])
            for j in range(width):
                sums[i][j] = v_fma(one, lanes[j], sums[i][j])
    one = v_set(n_columns - (width - 1) * LANES)  # the lanes of the last vector that count
    for i in range(height):
        if i < n_rows:
            sums[i][width - 1] = v_if_less(v_load(LANE_NUMBERS), one, sums[i][width - 1], v_set(0))
            out = row_start(c, i)
            for j in range(width):
                v_store(out + j * LANES, v_add(v_load(out + j * LANES), sums[i][j]))


cdef void matmul(
    float* a_data, const intp* a_index, intp a_stride, intp a_step,
    float* b_data, const intp* b_index, intp b_stride,
    float* c_data, const intp* c_index, intp c_stride,
    intp n_rows, intp n_columns, intp depth,
) noexcept nogil:
    cdef Strided a, b, c
    cdef intp row, width, column = 0
    a.data, a.stride = a_data, a_stride
    b.index, b.stride, c.stride = b_index, b_stride, c_stride
    while column < n_columns:
        width = WIDE if n_columns - column > (WIDE - 1) * LANES else 1
        b.data, c.data = b_data + column, c_data + column
        row = 0
        while row < n_rows:
            a.index, c.index = a_index + row, c_index + row
            if width == WIDE:
                strided_tile(TALL, WIDE, a, a_step, b, c, n_rows - row, n_columns - column, depth)
            else:
                strided_tile(TALL, 1, a, a_step, b, c, n_rows - row, n_columns - column, depth)
            row += TALL
        column += width * LANES


def matmul_address():
    """Return the address of `matmul`, which Numba's loops call."""
    return <size_t>matmul
