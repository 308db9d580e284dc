# The Fourier transform of LANES real frames at once.
#
# The lanes are frames, so this is the scalar algorithm, with no shuffle. A frame of n samples is
# read as n / 2 complex points, each a vector of real parts and then one of imaginary parts.
# `twiddles` holds exp(-2 pi i k / n) for every k below n, as pairs of floats.

cdef enum:
    POINT = 2 * LANES
    CACHED_POINTS = 128   # as many as stay in any first-level cache

cdef struct Complex:
    vec re
    vec im


cdef inline Complex c_of(vec re, vec im) noexcept nogil:
    cdef Complex z
    z.re, z.im = re, im
    return z


cdef inline Complex c_load(const float* at) noexcept nogil:
    return c_of(v_load(at), v_load(at + LANES))


cdef inline void c_store(float* at, Complex z) noexcept nogil:
    v_store(at, z.re)
    v_store(at + LANES, z.im)


cdef inline Complex c_set(const float* pair) noexcept nogil:
    return c_of(v_set(pair[0]), v_set(pair[1]))


cdef inline Complex c_add(Complex a, Complex b) noexcept nogil:
    return c_of(v_add(a.re, b.re), v_add(a.im, b.im))


cdef inline Complex c_sub(Complex a, Complex b) noexcept nogil:
    return c_of(v_sub(a.re, b.re), v_sub(a.im, b.im))


cdef inline Complex c_mul(Complex a, Complex b) noexcept nogil:
    return c_of(
        v_sub(v_mul(a.re, b.re), v_mul(a.im, b.im)), v_fma(a.re, b.im, v_mul(a.im, b.re))
    )


cdef inline vec c_power(Complex z) noexcept nogil:
    return v_fma(z.re, z.re, v_mul(z.im, z.im))


cdef inline void butterfly(
    float* at, intp gap, const float* twiddles, intp turn, bint turned
) noexcept nogil:
    # Two steps of decimation in frequency, on four points that lie `gap` floats apart.
    cdef Complex a = c_load(at), b = c_load(at + gap)
    cdef Complex c = c_load(at + 2 * gap), d = c_load(at + 3 * gap)
    a, c = c_add(a, c), c_sub(a, c)
    b, d = c_add(b, d), c_sub(b, d)
    a, b = c_add(a, b), c_sub(a, b)
    c, d = (  # c - i d and c + i d
        c_of(v_add(c.re, d.im), v_sub(c.im, d.re)), c_of(v_sub(c.re, d.im), v_add(c.im, d.re))
    )
    if turned:
        b = c_mul(b, c_set(twiddles + 4 * turn))
        c = c_mul(c, c_set(twiddles + 2 * turn))
        d = c_mul(d, c_set(twiddles + 6 * turn))
    c_store(at, a)
    c_store(at + gap, b)
    c_store(at + 2 * gap, c)
    c_store(at + 3 * gap, d)


cdef void complex_fft(float* points, intp count, const float* twiddles, intp step) noexcept nogil:
    # In place, leaving the results in bit-reversed order. Twiddle `step` is 1 / count of a turn.
    cdef intp quarter = count >> 2, i
    cdef float* end = points + count * POINT
    cdef float* at
    cdef Complex a, b
    while quarter:
        at = points
        while at < end:
            butterfly(at, quarter * POINT, twiddles, 0, False)
            for i in range(1, quarter):
                butterfly(at + i * POINT, quarter * POINT, twiddles, i * step, True)
            at += 4 * quarter * POINT
        if count > CACHED_POINTS:
            for i in range(4):
                complex_fft(points + i * quarter * POINT, quarter, twiddles, 4 * step)
            return
        if quarter == 2:
            for i in range(count >> 1):
                at = points + 2 * i * POINT
                a, b = c_load(at), c_load(at + POINT)
                c_store(at, c_add(a, b))
                c_store(at + POINT, c_sub(a, b))
        quarter, step = quarter >> 2, 4 * step


cdef inline void real_bins(
    const float* points, intp count, const float* twiddles, const int32_t* places, intp k,
    Complex* low, Complex* high,
) noexcept nogil:
    # Twice the bins k and count - k of the real frames, from the result of `complex_fft`.
    # With Z = E + i O, for the spectra of the even and odd samples, these are E + w O and its
    # mirror image, the conjugate of E - w O.
    cdef Complex a = c_load(points + <intp>places[k] * POINT)
    cdef Complex b = c_load(points + <intp>places[(count - k) & (count - 1)] * POINT)
    cdef Complex even = c_of(v_add(a.re, b.re), v_sub(a.im, b.im))
    cdef Complex odd = c_mul(c_of(v_add(a.im, b.im), v_sub(b.re, a.re)), c_set(twiddles + 2 * k))
    low[0], high[0] = c_add(even, odd), c_of(v_sub(even.re, odd.re), v_sub(odd.im, even.im))
