# The encoder's inner loop, and the layout that it reads.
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
    intp paired           # the leading words, in fours, that go through `paired_words`


cdef inline float* item(const Matrix* matrix, size_t index) noexcept nogil:
    return matrix.data + index // BLOCK * (HEADER + matrix.words * BLOCK) + index % BLOCK


cdef inline vec add_product(Product product, vec total, vec a, vec b) noexcept nogil:
    if product == DIFFERENCES:
        a = b = v_sub(b, a)
    if product == SHORTS:
        return dot_shorts(total, a, b)
    return dot_bytes(total, a, b) if product == BYTES else dot_floats(total, a, b)


cdef inline vec add(Product product, vec a, vec b) noexcept nogil:
    return add_bytes(a, b) if product == BYTES else v_add(a, b)


cdef inline void paired_words(
    Product product, const float* rows, const float* lanes, intp words, vec* sums
) noexcept nogil:
    # Winograd's inner product trades a multiplication for two additions:
    #     x0 c0 + x1 c1 = (x0 + c1) (x1 + c0) - x0 x1 - c0 c1
    # `pair_up` has put the last two terms in the headers. Pairing half of the words keeps both
    # the adders and the multipliers busy.
    cdef intp four, i, r, h, at
    cdef vec x0, x1
    cdef vec c[4][2]
    if product == BYTES:
        for r in range(ROWS):
            for h in range(2):
                sums[2 * r + h] = i_sub(sums[2 * r + h], v_set(rows[START + r]))
    for four in range(words >> 2):
        for i in range(4):
            for h in range(2):
                c[i][h] = v_load(lanes + i * BLOCK + h * LANES)
        for r in range(ROWS):
            x0, x1 = v_set(rows[r]), v_set(rows[BLOCK + r])
            for h in range(2):
                sums[2 * r + h] = add_product(
                    product, sums[2 * r + h], add(product, x0, c[1][h]), add(product, x1, c[0][h])
                )
            for i in range(2, 4):
                at = (r + 2 * i) % ROWS  # other rows, whose sums are not waiting for a result
                x0 = v_set(rows[i * BLOCK + at])
                for h in range(2):
                    sums[2 * at + h] = add_product(product, sums[2 * at + h], x0, c[i][h])
        rows += 4 * BLOCK
        lanes += 4 * BLOCK


cdef inline void tile(
    Product product, const float* rows, const float* lanes, intp first, intp paired, intp words,
    vec* sums,
) noexcept nogil:
    # sums[2 r + h] is the product of item r of `rows` with half h of a panel of `lanes`.
    # `product` is always a constant, so the branches vanish and `sums` stays in registers.
    cdef intp word, r, h
    cdef vec one
    cdef vec halves[2]
    for r in range(ROWS):
        for h in range(2):
            if product == BYTES:
                sums[2 * r + h] = v_load(lanes + START + h * LANES)
            else:
                sums[2 * r + h] = v_set(0)
    if CAN_PAIR and paired:
        paired_words(product, rows, lanes, paired, sums)
        first = paired
    for word in range(first, words):
        for h in range(2):
            halves[h] = v_load(lanes + word * BLOCK + h * LANES)
        for r in range(ROWS):
            one = v_set(rows[word * BLOCK + r])
            for h in range(2):
                sums[2 * r + h] = add_product(product, sums[2 * r + h], one, halves[h])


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
