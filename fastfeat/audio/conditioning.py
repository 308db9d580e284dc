"""From decoded blocks to float32 mono at one rate. Each step maps a stream of blocks to another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np
import soxr

from fastfeat.audio.decoders.sources import (
    BLOCK_SAMPLES,
    Block,
    Samples,
    Undecodable,
    between,
    block_frames,
)

# Yields the frames from a first up to a stop, or to the end if that is None.
Reader = Callable[[int, int | None], Iterator[Samples]]

# Peaks, as powers of two. Between the first two, power spectra are far inside float32's range.
_FAINTEST, _LOUDEST, _LIFTED, _AUDIBLE = -40, 32, -30, -20
_OPPOSED_BELOW, _RECONCILED_ABOVE = -0.7, -0.3  # correlations; the gap keeps a sign from flapping
_LAG = 101
_MEMORY_BLOCKS = 32  # signs start afresh this often, which bounds how far an excerpt looks back
_FADE_SECONDS = 0.05
_FILTER_REACH = 256  # samples at the lower rate; more than half of soxr's filter


def as_floats(blocks: Iterable[Block]) -> Iterator[Samples]:
    """Turn (frames, channels) of any type into new float32 arrays of (channels, frames).

    Integers are scaled to ±1. Floats keep their values, unless these are so extreme that they
    must be moved by a power of two.
    """
    shift = 0
    loudest = -math.inf
    for block in blocks:
        if block.dtype.kind in "iu":
            full_scale = 2.0 ** (8 * block.itemsize - 1)
            centred = block - full_scale if block.dtype.kind == "u" else block
            floats = centred.T.astype(np.float32, order="C")
            floats *= 1 / full_scale
            if block.itemsize < 8:
                yield floats
                continue
            block = floats.T  # 64 bits seldom hold anything near their full scale
        block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
        peak = np.maximum(block.max(), -block.min())
        if not np.isfinite(peak):
            raise Undecodable("has NaN or infinite samples")
        if peak:
            level = int(np.frexp(peak)[1])
            loudest = max(loudest, level)
            if not _FAINTEST <= level + shift <= _LOUDEST or (shift > 0 and level > _AUDIBLE):
                # A faint start is lifted only a little, in case ordinary sound follows it.
                lift = _LIFTED - level if loudest < _FAINTEST else 0
                shift = -level if level > _LOUDEST else lift
        yield (np.ldexp(block, shift) if shift else block).T.astype(np.float32, order="C")


def mono_span(
    read: Reader, first: int, stop: int | None, rate: int, channels: int
) -> Iterator[Samples]:
    """Yield a span of the mean of the channels, inverting any that would cancel the loudest.

    Signs are chosen on a grid of blocks that starts with the clip, so a span is mixed as it is in
    the whole.
    """
    if channels == 1:
        yield from (block[0] for block in read(first, stop))
        return
    size = block_frames(channels)
    fade = min(size, round(_FADE_SECONDS * rate))
    index = max(0, first - fade) // size
    end = stop and math.ceil(stop / size) * size
    blocks = _of_size(read(index * size, end), size)
    if index % _MEMORY_BLOCKS and (head := next(blocks, None)) is not None:
        blocks = chain([head], blocks)
        if _leans_on_the_past(head):
            index -= index % _MEMORY_BLOCKS
            blocks = _of_size(read(index * size, end), size)
    start = index * size
    yield from between(mixed_down(blocks, index, fade), first - start, stop and stop - start)


def _of_size(blocks: Iterable[Samples], size: int) -> Iterator[Samples]:
    held: list[Samples] = []
    for block in blocks:
        held.append(block)
        while sum(part.shape[1] for part in held) >= size:
            joined = np.hstack(held) if len(held) > 1 else held[0]
            yield joined[:, :size]
            held = [joined[:, size:]] if joined.shape[1] > size else []
    if held:
        yield np.hstack(held) if len(held) > 1 else held[0]


def mixed_down(blocks: Iterable[Samples], first_index: int, fade: int) -> Iterator[Samples]:
    """Yield one block of mono for each of (channels, frames), fading where a sign changes."""
    signs: Samples | None = None
    for index, block in enumerate(blocks, first_index):
        before, signs = signs, _channel_signs(block, signs if index % _MEMORY_BLOCKS else None)
        mono = _signed_mean(block, signs)
        if before is not None and (before != signs).any():
            share = np.linspace(1, 0, min(len(mono), fade), dtype=np.float32)
            mono[:fade] += share * (_signed_mean(block[:, :fade], before) - mono[:fade])
        yield mono


def _correlations(block: Samples) -> tuple[Samples, int]:
    """Return each channel's correlation with the loudest, and which that is."""
    # Differences remove an offset exactly; the lag is long enough to keep the bass.
    lag = min(_LAG, block.shape[1] // 2) or 1
    centred = block[:, lag:] - block[:, :-lag]
    norms = np.sqrt(np.vecdot(centred, centred))
    loudest = int(norms.argmax())
    scales = norms * norms[loudest]
    # A constant level keeps its sign, or it would become a step. Zeros have none to keep.
    idle = np.where(block[:, 0], (_OPPOSED_BELOW + _RECONCILED_ABOVE) / 2, 0).astype(np.float32)
    products = np.vecdot(centred, centred[loudest])
    return np.divide(products, scales, out=idle, where=scales > 0), loudest


def _leans_on_the_past(block: Samples) -> bool:
    correlations, _ = _correlations(block)
    return bool(((correlations >= _OPPOSED_BELOW) & (correlations < _RECONCILED_ABOVE)).any())


def _channel_signs(block: Samples, signs: Samples | None) -> Samples:
    correlations, loudest = _correlations(block)
    was_opposed = False if signs is None else signs != signs[loudest]
    opposed = correlations < np.where(was_opposed, _RECONCILED_ABOVE, _OPPOSED_BELOW)
    return np.where(opposed == opposed[0], 1, -1).astype(np.float32)


def _signed_mean(block: Samples, signs: Samples) -> Samples:
    total = block[0] + block[1] if signs[1] > 0 else block[0] - block[1]
    for channel, sign in zip(block[2:], signs[2:], strict=True):
        total += sign * channel
    total *= 1 / len(block)
    return total


def resampled_span(
    read: Reader, first: int, stop: int | None, rate: int, new_rate: int
) -> Iterator[Samples]:
    """Yield a span, given in frames at `new_rate`, as it is in the resampled whole."""
    reach, period = _reach_and_period(rate, new_rate)
    start = max(0, first * rate // new_rate - reach) // period * period
    blocks = resampled(read(start, stop and stop * rate // new_rate + reach), rate, new_rate)
    skipped = start * new_rate // rate
    return between(blocks, first - skipped, stop and stop - skipped)


def _reach_and_period(rate: int, new_rate: int) -> tuple[int, int]:
    """Return the filter's reach in frames, and the fewest frames that are whole at both rates."""
    return _FILTER_REACH * math.ceil(rate / new_rate), rate // math.gcd(rate, new_rate)


def resampled(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """Change the rate of a whole stream."""
    resampler = Resampler(rate, new_rate)
    for block in blocks:
        yield from resampler.push(block)
    yield from resampler.close()


class Resampler:
    """Changes the rate. The first and last values are held beyond the ends, so no step rings."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._stream, self._rates = soxr.ResampleStream(rate, new_rate, 1), (rate, new_rate)
        self._reach, period = _reach_and_period(rate, new_rate)
        self._lead = period * math.ceil(self._reach / period)
        self._step = max(1, BLOCK_SAMPLES * rate // new_rate)
        self._position = -self._lead * new_rate // rate
        self._taken = 0
        self._constant = None  # the one value seen so far, which the filter would blur by rounding

    def push(self, block: Samples) -> Iterator[Samples]:
        """Take in a block that is not empty, and yield what is ready."""
        if not self._taken:
            self._constant = block[0]
            yield from self._convert(np.full(self._lead, block[0]))
        if self._constant is not None and (block != self._constant).any():
            self._constant = None
        self._taken, self._final = self._taken + len(block), block[-1]
        yield from self._convert(block)

    def close(self) -> Iterator[Samples]:
        """Yield the rest."""
        rate, new_rate = self._rates
        if self._taken:
            end = max(1, (2 * self._taken * new_rate + rate) // (2 * rate))
            yield from self._convert(np.full(self._reach, self._final), end)

    def _convert(self, samples: Samples, end: int | None = None) -> Iterator[Samples]:
        for start in range(0, len(samples), self._step):
            last, position = end is not None and start + self._step >= len(samples), self._position
            output = self._stream.resample_chunk(samples[start : start + self._step], last)
            kept = output[max(0, -position) : None if end is None else max(0, end - position)]
            self._position += len(output)
            if self._constant is not None:
                kept[:] = self._constant
            # At extreme ratios soxr saves up its output and releases it in bursts.
            yield from (kept[at : at + BLOCK_SAMPLES] for at in range(0, len(kept), BLOCK_SAMPLES))
