# From samples to a spectrogram: LANES frames go through every step while they are in cache.

cdef enum Summed:
    MAGNITUDES
    POWERS
    ROOT_POWERS           # powers, and then the root of each sum
    AMPLITUDES            # complex, and then the magnitude of each sum

cdef enum:
    HALVED = 512          # samples made in one step

cdef struct Bank:
    # Band i weighs the bins from firsts[i] on with weights[offsets[i] : offsets[i + 1]].
    intp count
    const int32_t* firsts
    const int32_t* offsets
    const float* weights


cdef Bank as_bank(tuple arrays) except *:
    cdef const int32_t[::1] firsts = arrays[0], offsets = arrays[1]
    cdef const float[::1] weights = arrays[2]
    return Bank(firsts.shape[0], &firsts[0], &offsets[0], &weights[0])


cdef inline const float* stretch(
    const float* samples, intp length, intp start, intp size, float* spare
) noexcept nogil:
    # Samples from `start` on. They are copied to `spare`, with silence, if they pass an end.
    cdef intp first = max(start, <intp>0), last = min(start + size, length)
    if last - first == size:
        return samples + start
    memset(spare, 0, size * sizeof(float))
    if first < last:
        memcpy(spare + first - start, samples + first, (last - first) * sizeof(float))
    return spare


cdef inline void interleave(
    const float** rows, intp size, const float* window, float* out
) noexcept nogil:
    # Turn LANES rows into `size` vectors, a multiple of LANES. `window` may be NULL.
    cdef vec square[LANES]
    cdef intp part, i
    for part in range(size // LANES):
        for i in range(LANES):
            square[i] = v_load(rows[i] + part * LANES)
            if window:
                square[i] = v_mul(square[i], v_load(window + part * LANES))
        transpose(square)
        for i in range(LANES):
            v_store(out + (part * LANES + i) * LANES, square[i])


cdef inline void write_bins(
    Summed summed, const float* points, intp count, const float* twiddles, const int32_t* places,
    float* bins,
) noexcept nogil:
    cdef Complex low, high
    cdef intp k
    for k in range(count // 2 + 1):
        real_bins(points, count, twiddles, places, k, &low, &high)
        if summed == AMPLITUDES:
            c_store(bins + k * POINT, low)
            c_store(bins + (count - k) * POINT, high)
        elif summed == MAGNITUDES:
            v_store(bins + k * LANES, v_sqrt(c_power(low)))
            v_store(bins + (count - k) * LANES, v_sqrt(c_power(high)))
        else:
            v_store(bins + k * LANES, c_power(low))
            v_store(bins + (count - k) * LANES, c_power(high))


cdef void advance(float* bins, intp count, const double* fractions) noexcept nogil:
    # Move each frame on by a fraction of a sample, which turns bin k by k times an angle.
    cdef float angles[POINT]
    cdef Complex turn = c_of(v_set(1), v_set(0))
    cdef intp i
    for i in range(LANES):
        angles[i] = cos(M_PI * fractions[i] / count)
        angles[LANES + i] = sin(M_PI * fractions[i] / count)
    for i in range(count + 1):
        c_store(bins + i * POINT, c_mul(c_load(bins + i * POINT), turn))
        turn = c_mul(turn, c_load(angles))


cdef inline Complex band_sum(
    const Bank* bank, intp band, const float* bins, intp parts
) noexcept nogil:
    # A bin is one vector, or two if it is complex. Four sums hide the latency of each.
    cdef const float* weights = bank.weights + bank.offsets[band]
    cdef intp size = bank.offsets[band + 1] - bank.offsets[band], four, i
    cdef vec sums[4]
    bins += bank.firsts[band] * parts * LANES
    for i in range(4):
        sums[i] = v_set(0)
    for four in range(size * parts >> 2):
        for i in range(4):
            sums[i] = v_fma(v_set(weights[i // parts]), v_load(bins + i * LANES), sums[i])
        weights, bins = weights + 4 // parts, bins + 4 * LANES
    for i in range(3):
        if i < (size * parts & 3):
            sums[i] = v_fma(v_set(weights[i // parts]), v_load(bins + i * LANES), sums[i])
    return c_of(v_add(sums[0], sums[2]), v_add(sums[1], sums[3]))


cdef void write_bands(
    Summed summed, const Bank* bank, const float* bins, intp frames, float* out, intp pitch
) noexcept nogil:
    cdef Complex sums
    cdef vec value
    cdef intp band
    for band in range(bank.count):
        if summed == AMPLITUDES:
            value = c_power(band_sum(bank, band, bins, 2))
        else:
            sums = band_sum(bank, band, bins, 1)
            value = v_add(sums.re, sums.im)
        store_first(out + band * pitch, v_sqrt(value) if summed > POWERS else value, frames)


cdef void write_frames(
    const float* bins, intp count, intp frames, float* out, intp pitch
) noexcept nogil:
    # Give each frame a row of `count` bins.
    cdef vec square[LANES]
    cdef intp part, i
    for part in range((count + LANES - 1) // LANES):
        for i in range(LANES):
            square[i] = v_load(bins + (part * LANES + i) * LANES)
        transpose(square)
        for i in range(frames):
            store_first(out + i * pitch + part * LANES, square[i], count - part * LANES)


cdef struct Sweep:
    # A band's sum, turned by each of `count` equal shifts of the frame, is the Fourier transform
    # of its terms folded to `count` points. The middle half of those shifts are kept.
    intp count            # or 0
    const float* twiddles
    const int32_t* places
    float* points
    float* magnitudes
    float* row


cdef Sweep new_sweep(Scratch scratch, tuple tables) except *:
    if tables is None:
        return Sweep(0, NULL, NULL, NULL, NULL, NULL)
    cdef const float[::1] twiddles = tables[0]
    cdef const int32_t[::1] places = tables[1]
    cdef intp count = places.shape[0], size = round_up(count // 2, LANES) * LANES
    return Sweep(
        count, &twiddles[0], &places[0], scratch.unset(count * POINT), scratch.floats(size),
        scratch.unset(size + LANES),
    )


cdef void sweep_band(
    const Sweep* sweep, const Bank* bank, intp band, const float* bins
) noexcept nogil:
    # Leave the magnitudes in `row`, frame after frame.
    cdef const float* weights = bank.weights + bank.offsets[band]
    cdef intp mask = sweep.count - 1, kept = sweep.count // 2, first = bank.firsts[band], i, h
    cdef float* point
    cdef vec weight
    memset(sweep.points, 0, sweep.count * POINT * sizeof(float))
    for i in range(bank.offsets[band + 1] - bank.offsets[band]):
        point, weight = sweep.points + ((first + i) & mask) * POINT, v_set(weights[i])
        for h in range(2):
            v_store(point + h * LANES, v_fma(
                weight, v_load(bins + (first + i) * POINT + h * LANES), v_load(point + h * LANES)
            ))
    complex_fft(sweep.points, sweep.count, sweep.twiddles, 2)
    for i in range(kept):
        point = sweep.points + <intp>sweep.places[(kept // 2 - i) & mask] * POINT
        v_store(sweep.magnitudes + i * LANES, v_sqrt(c_power(c_load(point))))
    write_frames(sweep.magnitudes, round_up(kept, LANES), LANES, sweep.row, kept)


def spectrogram(
    const float[::1] samples, double first, double hop, const float[::1] window,
    const float[::1] twiddles, const int32_t[::1] places, tuple bank, Summed summed,
    tuple shifts, float[:, :] out,
):
    """Write (bands, frames) with contiguous rows, or without a bank (bins, frames) in F order.

    Frame t starts at `first + t * hop`, which only AMPLITUDES may put between samples. The window
    is halved, and its size is a power of two from 32. With `shifts`, the tables of a Sweep, each
    frame gives several columns.
    """
    cdef Scratch scratch = Scratch()
    cdef intp size = window.shape[0], count = size // 2, block, frames, start, i
    cdef float* points = scratch.unset(size * LANES)
    cdef float* bins = scratch.unset((size + 2) * LANES)
    cdef Bank bands = Bank(0, NULL, NULL, NULL) if bank is None else as_bank(bank)
    cdef const float* rows[LANES]
    cdef double fractions[LANES]
    cdef bint between = first % 1 != 0 or hop % 1 != 0
    cdef Sweep sweep = new_sweep(scratch, shifts)
    cdef intp each = max(<intp>1, sweep.count // 2), columns
    cdef float* target
    with nogil:
        for block in range((out.shape[1] - 1) // (each * LANES) + 1):
            columns = min(each * LANES, out.shape[1] - block * each * LANES)
            frames = (columns - 1) // each + 1
            for i in range(frames):
                fractions[i] = first + (block * LANES + i) * hop
                start = <intp>fractions[i]
                fractions[i] -= start
                rows[i] = stretch(&samples[0], samples.shape[0], start, size, bins + i * size)
            for i in range(frames, LANES):
                rows[i], fractions[i] = rows[0], 0
            interleave(rows, size, &window[0], points)
            complex_fft(points, count, &twiddles[0], 2)
            if summed == AMPLITUDES:
                write_bins(AMPLITUDES, points, count, &twiddles[0], &places[0], bins)
                if between:
                    advance(bins, count, fractions)
            elif summed == MAGNITUDES:
                write_bins(MAGNITUDES, points, count, &twiddles[0], &places[0], bins)
            else:
                write_bins(POWERS, points, count, &twiddles[0], &places[0], bins)
            target = &out[0, block * each * LANES]
            if sweep.count:
                for i in range(bands.count):
                    sweep_band(&sweep, &bands, i, bins)
                    memcpy(&out[i, block * each * LANES], sweep.row, columns * sizeof(float))
            elif bands.count:
                write_bands(summed, &bands, bins, frames, target, out.strides[0] // sizeof(float))
            else:
                write_frames(bins, count + 1, frames, target, out.strides[1] // sizeof(float))


def sum_bands(const float[:, ::1] spectra, tuple bank, float[:, :] out):
    """Write (bands, frames), with contiguous rows, from (frames, bins)."""
    cdef Scratch scratch = Scratch()
    cdef intp count = spectra.shape[0], width = spectra.shape[1], size = round_up(width, LANES)
    cdef float* bins = scratch.unset(size * LANES)
    cdef float* spare = scratch.unset(size * LANES)
    cdef Bank bands = as_bank(bank)
    cdef const float* rows[LANES]
    cdef intp block, frames, start, i
    with nogil:
        for block in range((count + LANES - 1) // LANES):
            frames = min(<intp>LANES, count - block * LANES)
            for i in range(LANES):
                start = (block * LANES + (i if i < frames else 0)) * width
                rows[i] = stretch(&spectra[0, 0], count * width, start, size, spare + i * size)
            interleave(rows, size, NULL, bins)
            write_bands(
                POWERS, &bands, bins, frames, &out[0, block * LANES],
                out.strides[0] // sizeof(float),
            )


def halve(const float[::1] samples, intp first, const float[::1] taps, float[::1] out):
    """Write every other sample from `first` on, through a half-band filter.

    Such a filter is a half at its centre, `taps` at odd distances either way, and zero elsewhere.
    """
    cdef Scratch scratch = Scratch()
    cdef intp reach = taps.shape[0], size = HALVED + 2 * reach, part, count, i, k, h
    cdef float* spare = scratch.unset(4 * size)
    cdef float* evens = spare + 2 * size
    cdef float* odds = evens + size
    cdef const float* source
    cdef vec sums[4]
    cdef vec tap
    with nogil:
        for part in range((out.shape[0] + HALVED - 1) // HALVED):
            count = min(<intp>HALVED, out.shape[0] - part * HALVED)
            source = stretch(
                &samples[0], samples.shape[0], first + 2 * (part * HALVED - reach), 2 * size, spare
            )
            for i in range(size):
                evens[i], odds[i] = source[2 * i], source[2 * i + 1]
            i = 0
            while i < count:
                for h in range(4):
                    sums[h] = v_mul(v_load(evens + reach + i + h * LANES), v_set(0.5))
                for k in range(reach):
                    tap = v_set(taps[k])
                    for h in range(4):
                        source = odds + reach + i + h * LANES
                        sums[h] = v_fma(
                            v_add(v_load(source + k), v_load(source - k - 1)), tap, sums[h]
                        )
                for h in range(4):
                    v_store(spare + i + h * LANES, sums[h])
                i += 4 * LANES
            memcpy(&out[part * HALVED], spare, count * sizeof(float))
