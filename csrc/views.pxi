# From a spectrogram to its views: averaged in blocks, levelled in each band, and compressed.

cdef enum Scale:
    AS_IT_IS
    RELATIVE              # to the root mean square
    LOGARITHM             # log(1 + gain * relative), so that silence stays 0

cdef struct View:
    intp row_step
    intp column_step
    intp gain_frames      # or 0
    Scale scale
    float gain
    intp rows
    intp columns
    float* out

cdef float LN_2 = 0.6931471805599453


cdef inline vec v_log(vec x) noexcept nogil:
    # Of a positive number. With x = m 2^e and m within a factor of root 2 from 1,
    # log m = 2 atanh(s) for s = (m - 1) / (m + 1), whose series is short.
    cdef vec exponent = i_and(i_sub(x, v_set(0.70710678)), i_set(<int>0xFF800000))
    cdef vec m = i_sub(x, exponent)
    cdef vec s = v_div(v_sub(m, v_set(1)), v_add(m, v_set(1))), square = v_mul(s, s)
    cdef vec series = v_set(2.0 / 7)
    cdef int k
    for k in range(5, 0, -2):
        series = v_fma(series, square, v_set(2.0 / k))
    return v_fma(v_from_int(exponent), v_set(LN_2 / (1 << 23)), v_mul(series, s))


cdef inline vec v_exp(vec x) noexcept nogil:
    # Of a number within 87 of zero. With x = e log 2 + r, Taylor's series for r is short.
    cdef vec rounded = v_fma(x, v_set(1 / LN_2), v_set(ROUNDER))
    cdef vec rest = v_fma(v_sub(rounded, v_set(ROUNDER)), v_set(-LN_2), x)
    cdef vec series = v_set(1.0 / 720)
    cdef int k, factorial = 720
    for k in range(6, 0, -1):
        factorial //= k
        series = v_fma(series, rest, v_set(1.0 / factorial))
    return i_add(series, i_shift_left(rounded, 23))


cdef void shrink(
    const View* view, const float* source, intp width, float* line, float* out
) noexcept nogil:
    cdef intp step = view.column_step, row, i, j
    cdef float share = <float>1 / (view.row_step * step)
    cdef const float* sums
    for row in range(view.rows):
        sums = source
        for i in range(1, view.row_step):
            for j in range(width):
                line[j] = sums[j] + source[i * width + j]
            sums = line
        if step == 1:
            for j in range(view.columns):
                out[j] = sums[j] * share
        elif step == 2:  # a constant, so that the compiler uses vectors
            for j in range(view.columns):
                out[j] = (sums[2 * j] + sums[2 * j + 1]) * share
        else:
            memset(out, 0, view.columns * sizeof(float))
            for i in range(step):
                for j in range(view.columns):
                    out[j] += sums[j * step + i] * share
        source, out = source + view.row_step * width, out + view.columns


cdef float root_mean_square(const float* values, intp count) noexcept nogil:
    # The values are padded with zeros. Short sums in float32 lose no digits that matter.
    cdef intp vectors = (count + LANES - 1) // LANES, part, i
    cdef double total = 0
    cdef vec sums
    for part in range((vectors + 31) // 32):
        sums = v_set(0)
        for i in range(32 * part, min(32 * part + 32, vectors)):
            sums = v_fma(v_load(values + i * LANES), v_load(values + i * LANES), sums)
        total += v_total(sums)
    return max(sqrt(total / count), 1e-10)


cdef inline intp mirrored(intp index, intp count) noexcept nogil:
    while not 0 <= index < count:
        index = -1 - index if index < 0 else 2 * count - 1 - index
    return index


cdef void level_bands(const View* view, float* values, float* steady) noexcept nogil:
    # The gain control of per-channel energy normalisation: what is steady in a band fades.
    # Each value is divided by (the mean of the frames around it + a floor) ^ 0.9.
    cdef intp columns = view.columns, count = view.rows * columns, frames = view.gain_frames
    cdef intp laps = frames // (2 * columns), rest = frames % (2 * columns), row, j
    cdef intp first = -(frames // 2 % (2 * columns))  # the mirrored band repeats after a lap
    cdef vec floor = v_set(0.01 * root_mean_square(values, count)), level
    cdef const float* band
    cdef double total
    for row in range(view.rows):
        band, total = values + row * columns, 0
        for j in range(columns if laps else 0):
            total += 2.0 * laps * band[j]
        for j in range(first, first + rest):
            total += band[mirrored(j, columns)]
        for j in range(columns):
            steady[row * columns + j] = total
            total += (
                <double>band[mirrored(first + rest + j, columns)]
                - band[mirrored(first + j, columns)]
            )
    v_store(steady + count, v_set(0))
    for j in range((count + LANES - 1) // LANES):
        level = v_fma(v_load(steady + j * LANES), v_set(<float>1 / frames), floor)
        level = v_exp(v_mul(v_log(level), v_set(-0.9)))
        v_store(values + j * LANES, v_mul(v_load(values + j * LANES), level))


cdef void write_view(
    const View* view, const float* source, intp width, float* values, float* spare
) noexcept nogil:
    cdef intp count = view.rows * view.columns, j
    cdef vec gain = v_set(1), value
    shrink(view, source, width, spare, values)
    v_store(values + count, v_set(0))
    if view.gain_frames:
        level_bands(view, values, spare)
    if view.scale != AS_IT_IS:
        gain = v_set(view.gain / root_mean_square(values, count))
    for j in range((count + LANES - 1) // LANES):
        value = v_mul(v_load(values + j * LANES), gain)
        if view.scale == LOGARITHM:
            value = v_log(v_add(value, v_set(1)))
        store_first(view.out + j * LANES, value, count - j * LANES)


def scale_views(const float[:, ::1] source, list views):
    """Fill each view, a tuple of the first five fields of a View and its output."""
    cdef Scratch scratch = Scratch()
    cdef intp count = len(views), most = source.shape[1], i
    cdef View* each = <View*>scratch.unset(count * sizeof(View) // sizeof(float))
    cdef float[:, ::1] out
    for i in range(count):
        view = views[i]
        out = view[5]
        each[i] = View(
            view[0], view[1], view[2], view[3], view[4], out.shape[0], out.shape[1], &out[0, 0]
        )
        most = max(most, out.shape[0] * out.shape[1])
    cdef float* values = scratch.unset(most + LANES)
    cdef float* spare = scratch.unset(most + LANES)
    with nogil:
        for i in range(count):
            write_view(&each[i], &source[0, 0], source.shape[1], values, spare)
