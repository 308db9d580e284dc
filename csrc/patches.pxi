# From a sample to whitened patches. The lanes are positions, which run down each column in turn.

cdef struct Axis:
    intp patch
    intp step
    intp positions
    intp stride           # of the sample, in bytes

cdef struct Patches:
    # A vector of them: value k is at data + taps[k].
    const float* data
    const intp* taps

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
    float* joined         # a panel of patches, for vectors that span lines
    intp* joined_taps
    intp next_line        # the offset of the line of the next position,
    intp next_start       # and its place in that line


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


cdef void transpose_into(const Stage* stage, const char* sample) noexcept nogil:
    # In squares, the last of which overlap the ones before them.
    cdef intp height = extent(stage.along), width = extent(stage.across), down, over, top, left, i
    cdef vec square[LANES]
    for over in range((width + LANES - 1) // LANES):
        left = min(over * LANES, width - LANES)
        for down in range((height + LANES - 1) // LANES):
            top = min(down * LANES, height - LANES)
            for i in range(LANES):
                square[i] = v_load(<const float*>(sample + (top + i) * stage.along.stride) + left)
            transpose(square)
            for i in range(LANES):
                v_store(stage.data + (left + i) * stage.line + top, square[i])


cdef void fill_stage(Stage* stage, const char* sample) noexcept nogil:
    cdef intp across, channel, phase, count, i, jump = stage.along.step * stage.along.stride
    cdef const char* source
    cdef float* line = stage.data
    stage.next_line = stage.next_start = 0
    if (
        stage.channels == 1 and stage.along.step == 1 and stage.across.stride == sizeof(float)
        and min(extent(stage.along), extent(stage.across)) >= LANES
    ):
        transpose_into(stage, sample)
        return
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


cdef inline Patches next_patches(Stage* stage, intp count, float* joined) noexcept nogil:
    # Find the next `count` patches, from one to a vector of them.
    cdef intp length = stage.along.positions, lane = length - stage.next_start, k
    cdef intp pitch = stage.across.step * stage.channels * stage.phases * stage.line
    cdef Patches found = Patches(stage.data + stage.next_line + stage.next_start, stage.taps)
    cdef const intp* taps = stage.taps
    cdef const float* following
    cdef vec numbers = v_load(LANE_NUMBERS), edge
    while lane < count:  # the lanes from `lane` on lie in the next line
        stage.next_line += pitch
        following, edge = stage.data + stage.next_line - lane, v_set(lane)
        for k in range(stage.size):
            v_store(joined + k * PANEL, v_if_less(
                numbers, edge, v_load(found.data + found.taps[k]), v_load(following + taps[k])
            ))
        found.data, found.taps = joined, stage.joined_taps
        lane += length
    stage.next_start = length - (lane - count)
    if lane == count:
        stage.next_line, stage.next_start = stage.next_line + pitch, 0
    return found


cdef inline vec value_of(Patches patches, intp k, vec origin) noexcept nogil:
    # Taking away each patch's first value keeps the sums small, whatever the sample's offset.
    return v_sub(v_load(patches.data + patches.taps[k]), origin)


cdef inline void center(
    const Patches* halves, intp size, float* out, vec* norms
) noexcept nogil:
    # Write a panel of patches less their means, and find their squared lengths.
    cdef vec origins[2]
    cdef vec means[2]
    cdef vec value
    cdef intp k, h
    for h in range(2):
        origins[h], means[h], norms[h] = value_of(halves[h], 0, v_set(0)), v_set(0), v_set(0)
    for k in range(size):
        for h in range(2):
            value = value_of(halves[h], k, origins[h])
            v_store(out + k * BLOCK + h * LANES, value)
            means[h] = v_add(means[h], value)
    for h in range(2):
        means[h] = v_mul(means[h], v_set(<float>1 / size))
        v_store(out + SCALE + h * LANES, v_set(1))
    for k in range(size):
        for h in range(2):
            value = v_sub(v_load(out + k * BLOCK + h * LANES), means[h])
            v_store(out + k * BLOCK + h * LANES, value)
            norms[h] = v_fma(value, value, norms[h])


cdef inline void center_shorts(
    const Patches* halves, intp size, float* out, vec* norms
) noexcept nogil:
    # The same in shorts, with their step in SCALE. One pass for both sums is accurate enough here.
    cdef vec origins[2]
    cdef vec gains[2]
    cdef vec shifts[2]
    cdef vec sums[2]
    cdef vec powers[2]
    cdef vec low, high, mean, length
    cdef intp odd = size & 1, k, h
    for h in range(2):
        origins[h], sums[h], powers[h] = value_of(halves[h], 0, v_set(0)), v_set(0), v_set(0)
        norms[h] = v_set(0)
    for k in range(size >> 1):  # an odd first value adds nothing
        for h in range(2):
            low = value_of(halves[h], odd + 2 * k, origins[h])
            high = value_of(halves[h], odd + 2 * k + 1, origins[h])
            sums[h] = v_add(sums[h], v_add(low, high))
            powers[h], norms[h] = v_fma(low, low, powers[h]), v_fma(high, high, norms[h])
    for h in range(2):
        mean, powers[h] = v_mul(sums[h], v_set(<float>1 / size)), v_add(powers[h], norms[h])
        norms[h] = v_max(v_sub(powers[h], v_mul(sums[h], mean)), v_set(TINY))
        # Allow for the rounding of the powers, so that no short can overflow.
        length = v_sqrt(v_fma(powers[h], v_set(<float>3e-8 * size), norms[h]))
        gains[h] = v_div(v_set(SHORT_LENGTH), length)
        shifts[h] = v_sub(v_set(ROUNDER), v_mul(mean, gains[h]))
        v_store(out + SCALE + h * LANES, v_mul(length, v_set(<float>1 / SHORT_LENGTH)))
    for k in range((size + 1) >> 1):  # past an odd size, the projection has a zero
        for h in range(2):
            low = v_fma(value_of(halves[h], 2 * k, origins[h]), gains[h], shifts[h])
            high = v_fma(value_of(halves[h], 2 * k + 1, origins[h]), gains[h], shifts[h])
            v_store(out + k * BLOCK + h * LANES, two_shorts(low, high))


cdef void load_patches(
    Product product, Stage* stage, intp count, float floor, float* out
) noexcept nogil:
    # Normalise the next `count` patches, at most a panel of them.
    # The division by their spread is left in SCALE, for the projection to apply.
    cdef Patches halves[2]
    cdef vec norms[2]
    cdef vec spread
    cdef intp h
    halves[0] = halves[1] = next_patches(stage, min(count, <intp>LANES), stage.joined)
    if count > LANES:
        halves[1] = next_patches(stage, count - LANES, stage.joined + LANES)
    if product == SHORTS:
        center_shorts(halves, stage.size, out, norms)
    else:
        center(halves, stage.size, out, norms)
    for h in range(2):
        spread = v_sqrt(v_fma(norms[h], v_set(<float>1 / stage.size), v_set(floor)))
        v_store(out + SCALE + h * LANES, v_div(v_load(out + SCALE + h * LANES), spread))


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
