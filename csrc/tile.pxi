# The one inner loop, and the layout that it reads.
#
# A matrix is stored in blocks of BLOCK items. A block has a line of BLOCK words for each of three
# header fields, then a line for each word of the items. So neighbouring items fill a vector, and
# any matrix can be either operand of a tile.

cdef enum:
    PANEL = 2 * LANES
    HEADER = 3 * BLOCK
    NORM = -BLOCK         # squared length, exact
    SCALE = -2 * BLOCK    # what one integer step is worth
    START = -3 * BLOCK    # the integer that a sum of byte products starts from

cdef enum Product:
    FLOATS
    SHORTS
    BYTES
    DIFFERENCES           # squared, of floats

cdef struct Matrix:
    float* data           # the first word of the first item
    intp count
    intp words


cdef inline float* item(const Matrix* matrix, size_t index) noexcept nogil:
    return matrix.data + index // BLOCK * (HEADER + matrix.words * BLOCK) + index % BLOCK


cdef inline void tile(
    Product product, const float* rows, const float* lanes, intp first, intp words, vec* sums
) noexcept nogil:
    # sums[2 r + h] is the product of item r of `rows` with half h of a panel of `lanes`.
    # `product` is always a constant, so the branches vanish and `sums` stays in registers.
    cdef intp word, r, h
    cdef vec one, gap
    cdef vec halves[2]
    for r in range(ROWS):
        for h in range(2):
            if product == BYTES:
                sums[2 * r + h] = dot_bytes_start(v_load(lanes + START + h * LANES))
            else:
                sums[2 * r + h] = v_set(0)
    for word in range(first, words):
        for h in range(2):
            halves[h] = v_load(lanes + word * BLOCK + h * LANES)
        for r in range(ROWS):
            one = v_set(rows[word * BLOCK + r])
            for h in range(2):
                if product == FLOATS:
                    sums[2 * r + h] = v_fma(one, halves[h], sums[2 * r + h])
                elif product == SHORTS:
                    sums[2 * r + h] = dot_shorts(sums[2 * r + h], one, halves[h])
                elif product == BYTES:
                    sums[2 * r + h] = dot_bytes(sums[2 * r + h], one, halves[h])
                else:
                    gap = v_sub(halves[h], one)
                    sums[2 * r + h] = v_fma(gap, gap, sums[2 * r + h])


cdef inline vec as_float(Product product, vec sums) noexcept nogil:
    if product == BYTES:
        return v_from_int(dot_bytes_end(sums))
    return v_from_int(sums) if product == SHORTS else sums


def multiply_add(intp repeats):
    """Run nothing but multiply-adds, to measure the CPU's peak; return how many."""
    cdef Scratch scratch = Scratch()
    cdef float* data = scratch.floats(ROWS * PANEL)
    cdef vec sums[2 * ROWS]
    cdef vec a = v_load(data), b = v_load(data + LANES)
    cdef intp repeat, i
    with nogil:
        for i in range(2 * ROWS):
            sums[i] = v_load(data + i * LANES)
        for repeat in range(repeats):
            for i in range(2 * ROWS):
                sums[i] = v_fma(a, b, sums[i])
        for i in range(2 * ROWS):
            v_store(data + i * LANES, sums[i])
    return repeats * ROWS * PANEL
