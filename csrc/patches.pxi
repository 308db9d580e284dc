# From a sample to whitened patches. The lanes are positions, which run down each column in turn.

cdef struct Axis:
    intp patch
    intp step
    intp positions
    intp stride           # of the sample, in bytes

cdef struct Stage:
    # A copy of the sample in which neighbouring positions are neighbours in memory. It holds a
    # line for each index across, channel, and remainder of the index along by the step.
    Axis along
    Axis across
    intp channels
    intp channel_stride
    intp phases
    intp line
    intp size             # values in a patch
    float* data
    intp* taps            # where each value of a patch lies, from the patch's first
    float* joined         # patches of a vector that spans lines
    intp* joined_taps


cdef Stage new_stage(
    Scratch scratch, Axis rows, Axis columns, intp channels, intp channel_stride
) except *:
    cdef Stage stage
    cdef bint down = rows.positions > 1  # a single row of positions is read along the row
    cdef intp k, row, column, along, across
    stage.along = rows if down else columns
    stage.across = columns if down else rows
    stage.channels, stage.channel_stride = channels, channel_stride
    stage.phases = min(stage.along.step, stage.along.patch)
    stage.line = stage.along.positions + (stage.along.patch - 1) // stage.along.step
    stage.size = rows.patch * columns.patch * channels
    # Lanes past the last position read whatever is there, and their results go unused.
    stage.data = scratch.unset(extent(stage.across) * channels * stage.phases * stage.line + LANES)
    stage.joined = scratch.floats(stage.size * PANEL)
    stage.taps = scratch.indices(2 * stage.size + 1)
    stage.joined_taps = stage.taps + stage.size
    k = 0
    for row in range(rows.patch):
        for column in range(columns.patch * channels):
            along = row if down else column // channels
            across = column // channels if down else row
            stage.taps[k] = along // stage.along.step + stage.line * (
                (across * channels + column % channels) * stage.phases + along % stage.along.step
            )
            stage.joined_taps[k] = k * PANEL
            k += 1
    return stage


cdef inline intp extent(Axis axis) noexcept nogil:
    return (axis.positions - 1) * axis.step + axis.patch


cdef void fill_stage(const Stage* stage, const char* sample) noexcept nogil:
    cdef intp across, channel, phase, count, i, jump = stage.along.step * stage.along.stride
    cdef const char* source
    cdef float* line = stage.data
    for across in range(extent(stage.across)):
        for channel in range(stage.channels):
            for phase in range(stage.phases):
                source = (
                    sample + across * stage.across.stride + channel * stage.channel_stride
                    + phase * stage.along.stride
                )
                count = (extent(stage.along) - phase - 1) // stage.along.step + 1
                if jump == sizeof(float):
                    memcpy(line, source, count * sizeof(float))
                else:
                    for i in range(count):
                        line[i] = (<const float*>(source + i * jump))[0]
                line += stage.line


cdef inline vec center(const float* source, const intp* taps, intp size, float* out) noexcept nogil:
    # Write a vector of patches less their means, and return their squared lengths.
    # Taking away each patch's first value keeps the sums small, whatever the sample's offset.
    cdef vec origin = v_load(source + taps[0]), mean, value
    cdef vec sums[2]
    cdef intp odd = size & 1, k, h
    for h in range(2):
        sums[h] = v_set(0)
    for k in range(size >> 1):  # an odd first value adds nothing
        for h in range(2):
            value = v_sub(v_load(source + taps[odd + 2 * k + h]), origin)
            v_store(out + (odd + 2 * k + h) * BLOCK, value)
            sums[h] = v_add(sums[h], value)
    mean = v_mul(v_add(sums[0], sums[1]), v_set(<float>1 / size))
    sums[0], sums[1] = v_set(0), v_set(0)
    if odd:
        v_store(out, v_sub(v_set(0), mean))
        sums[0] = v_mul(mean, mean)
    for k in range(size >> 1):
        for h in range(2):
            value = v_sub(v_load(out + (odd + 2 * k + h) * BLOCK), mean)
            v_store(out + (odd + 2 * k + h) * BLOCK, value)
            sums[h] = v_fma(value, value, sums[h])
    return v_add(sums[0], sums[1])


cdef inline vec center_shorts(
    const float* source, const intp* taps, intp size, float* out
) noexcept nogil:
    # The same in shorts, with their step in SCALE. One pass for both sums is accurate enough here.
    cdef vec origin = v_load(source + taps[0]), value, mean, power, norm, gain, shift
    cdef vec sums[2]
    cdef vec powers[2]
    cdef vec pair[2]
    cdef intp odd = size & 1, k, h
    for h in range(2):
        sums[h], powers[h] = v_set(0), v_set(0)
    for k in range(size >> 1):
        for h in range(2):
            value = v_sub(v_load(source + taps[odd + 2 * k + h]), origin)
            sums[h] = v_add(sums[h], value)
            powers[h] = v_fma(value, value, powers[h])
    value, power = v_add(sums[0], sums[1]), v_add(powers[0], powers[1])
    mean = v_mul(value, v_set(<float>1 / size))
    norm = v_max(v_sub(power, v_mul(value, mean)), v_set(TINY))
    # Allow for the rounding of `power`, so that no short can overflow.
    gain = v_div(v_set(SHORT_LENGTH), v_sqrt(v_fma(power, v_set(<float>3e-8 * size), norm)))
    shift = v_sub(v_set(ROUNDER), v_mul(mean, gain))
    for k in range((size + 1) >> 1):  # past an odd size, the projection has a zero
        for h in range(2):
            pair[h] = v_fma(v_sub(v_load(source + taps[2 * k + h]), origin), gain, shift)
        v_store(out + k * BLOCK, two_shorts(pair[0], pair[1]))
    v_store(out + SCALE, v_div(v_set(1), gain))
    return norm


cdef void load_patches(
    Product product, const Stage* stage, intp position, intp count, float floor, float* out
) noexcept nogil:
    # Normalise `count` patches, at most a vector of them, from that position on.
    # The division by their spread is left in SCALE, for the projection to apply.
    cdef intp length = stage.along.positions, start = position % length, lane = 0, k
    cdef intp pitch = stage.across.step * stage.channels * stage.phases * stage.line
    cdef const float* source = stage.data + position // length * pitch + start
    cdef const intp* taps = stage.taps
    cdef vec norm, spread, step
    if start + count > length:
        while lane < count:
            for k in range(stage.size):
                v_store(stage.joined + k * PANEL + lane, v_load(source + taps[k]))
            lane += length - start
            source += pitch - start
            start = 0
        source, taps = stage.joined, stage.joined_taps
    if product == SHORTS:
        norm = center_shorts(source, taps, stage.size, out)
        step = v_load(out + SCALE)
    else:
        norm, step = center(source, taps, stage.size, out), v_set(1)
    spread = v_sqrt(v_fma(norm, v_set(<float>1 / stage.size), v_set(floor)))
    v_store(out + SCALE, v_div(step, spread))


cdef inline void projection_tiles(
    Product product, const Matrix* projection, const float* shifts, const float* patches,
    float* out,
) noexcept nogil:
    # The projection is upper triangular, so component i starts at value i of the patch.
    cdef vec sums[2 * ROWS]
    cdef vec scale
    cdef const float* rows
    cdef intp part, first, r, h
    for part in range((projection.count + ROWS - 1) // ROWS):
        first = part * ROWS
        rows = item(projection, first)
        tile(product, rows, patches, words_for(product, first), 0, projection.words, sums)
        for r in range(ROWS):
            for h in range(2):
                scale = v_load(patches + SCALE + h * LANES)
                if product == SHORTS:
                    scale = v_mul(scale, v_set(rows[SCALE + r]))
                v_store(
                    out + (first + r) * BLOCK + h * LANES,
                    v_fma(as_float(product, sums[2 * r + h]), scale, v_set(shifts[first + r])),
                )


cdef void project(
    Product product, const Matrix* projection, const float* shifts, const float* patches,
    float* out,
) noexcept nogil:
    # Whiten a panel of patches.
    if product == SHORTS:
        projection_tiles(SHORTS, projection, shifts, patches, out)
    else:
        projection_tiles(FLOATS, projection, shifts, patches, out)
