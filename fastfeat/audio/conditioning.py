"""From decoded blocks to float32 mono at one rate. Each step maps a stream of blocks to another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from fastfeat.audio.decoders.sources import BLOCK_SAMPLES, Block, Samples, Undecodable

# Peaks, as powers of two. Between the first two, power spectra are far inside float32's range.
_FAINTEST, _LOUDEST, _LIFTED, _AUDIBLE = -40, 32, -30, -20
_OPPOSED_BELOW, _RECONCILED_ABOVE = -0.7, -0.3  # correlations; the gap keeps a sign from flapping
_LAG = 101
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


def as_mono(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    """Average the channels, first inverting any that would cancel the loudest."""
    signs: Samples | None = None
    for block in blocks:
        if len(block) == 1:
            yield block[0]
            continue
        before, signs = signs, _channel_signs(block, signs)
        mono = _signed_mean(block, signs)
        if before is not None and (before != signs).any():
            length = min(len(mono), round(_FADE_SECONDS * rate))
            fade = np.linspace(1, 0, length, dtype=np.float32)
            mono[:length] += fade * (_signed_mean(block[:, :length], before) - mono[:length])
        yield mono


def _channel_signs(block: Samples, signs: Samples | None) -> Samples:
    signs = np.ones(len(block), np.float32) if signs is None else signs
    # Differences remove an offset exactly; the lag is long enough to keep the bass.
    lag = min(_LAG, block.shape[1] // 2) or 1
    centred = block[:, lag:] - block[:, :-lag]
    norms = np.sqrt(np.vecdot(centred, centred))
    loudest = norms.argmax()
    was_opposed = signs != signs[loudest]
    limits = np.where(was_opposed, _RECONCILED_ABOVE, _OPPOSED_BELOW) * norms * norms[loudest]
    opposed = np.where(limits < 0, np.vecdot(centred, centred[loudest]) < limits, was_opposed)
    return np.where(opposed == opposed[0], 1, -1).astype(np.float32)


def _signed_mean(block: Samples, signs: Samples) -> Samples:
    total = block[0] + block[1] if signs[1] > 0 else block[0] - block[1]
    for channel, sign in zip(block[2:], signs[2:], strict=True):
        total += sign * channel
    total *= 1 / len(block)
    return total


def resampled(blocks: Iterable[Samples], rate: int, new_rate: int) -> Iterator[Samples]:
    """Change the rate. The first and last values are held beyond the ends, so no step rings."""
    stream = soxr.ResampleStream(rate, new_rate, 1)
    reach = _FILTER_REACH * math.ceil(rate / new_rate)
    period = rate // math.gcd(rate, new_rate)
    lead = period * math.ceil(reach / period)  # a whole number of samples at both rates
    step = max(1, BLOCK_SAMPLES * rate // new_rate)
    position = -lead * new_rate // rate
    taken = 0
    constant = None  # the one value seen so far, which the filter would blur by rounding

    def convert(samples: Samples, end: int | None = None) -> Iterator[Samples]:
        nonlocal position
        for start in range(0, len(samples), step):
            last = end is not None and start + step >= len(samples)
            output = stream.resample_chunk(samples[start : start + step], last)
            kept = output[max(0, -position) : None if end is None else max(0, end - position)]
            position += len(output)
            if constant is not None:
                kept[:] = constant
            # At extreme ratios soxr saves up its output and releases it in bursts.
            yield from (kept[at : at + BLOCK_SAMPLES] for at in range(0, len(kept), BLOCK_SAMPLES))

    for block in blocks:
        if not taken:
            constant = block[0]
            yield from convert(np.full(lead, constant))
        if constant is not None and (block != constant).any():
            constant = None
        taken += len(block)
        final = block[-1]
        yield from convert(block)
    if taken:
        end = max(1, (2 * taken * new_rate + rate) // (2 * rate))
        yield from convert(np.full(reach, final), end)
