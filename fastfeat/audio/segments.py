"""Cut a stream of samples into segments, and find the sound in each.

Everything here holds a few segments at most, however long the recording is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastfeat.audio.decoders.sources import Samples

FRAME_SECONDS = 0.02
QUIET_FRAME_DB = 50  # a frame this far below its segment is a gap
FAINT_SEGMENT_DB = 40  # a segment this far below the loudest one is only background
QUIETEST = -(2**31)  # decibels below those of any sound
_LOOKAHEAD = 3  # segments held back, so that the remainder can be shared among them


@dataclass(frozen=True)
class Span:
    """A stretch of a recording that begins `start` samples in."""

    start: int
    samples: Samples


@dataclass(frozen=True)
class Sound:
    """The sounding frames of a segment, joined, centred and scaled to unit RMS."""

    samples: Samples
    decibels: int  # the level before scaling


def equal_spans(blocks: Iterable[Samples], length: int) -> Iterator[Span]:
    """Cover the stream with spans of about `length` samples, leaving no short remainder."""
    start, held = 0, np.empty(0, np.float32)
    for arrived in _gathered(blocks, length * (_LOOKAHEAD + 1)):
        held = np.concatenate([held, *arrived])
        while len(held) >= length * (_LOOKAHEAD + 1):
            yield Span(start, held[:length])
            start, held = start + length, held[length:]
    count = max(1, int(len(held) / length + 0.25))
    for first, last in pairwise(len(held) * index // count for index in range(count + 1)):
        yield Span(start + first, held[first:last])


def sliding_spans(blocks: Iterable[Samples], length: int, hop: int) -> Iterator[Span]:
    """Yield `length` samples every `hop`, and a last span that ends where the stream does."""
    start = offset = covered = 0
    held = np.empty(0, np.float32)
    for arrived in _gathered(blocks, length):
        offset += max(0, len(held) - length)
        held = np.concatenate([held[-length:], *arrived])
        while start + length <= offset + len(held):
            yield Span(start, held[start - offset : start - offset + length])
            covered, start = start + length, start + hop
    end = offset + len(held)
    if end > covered and start < end:
        yield Span(max(0, end - length), held[-length:])


def _gathered(blocks: Iterable[Samples], size: int) -> Iterator[list[Samples]]:
    # Joining after every small block would copy each sample many times.
    waiting: list[Samples] = []
    count = 0
    for block in blocks:
        waiting.append(block)
        count += len(block)
        if count >= size:
            yield waiting
            waiting, count = [], 0
    yield waiting


def find_sound(samples: Samples, rate: int) -> Sound | None:
    """Drop a segment's gaps and its level. Return None for silence or a constant level."""
    size = min(len(samples), round(FRAME_SECONDS * rate))
    low, high = float(samples.min()), float(samples.max())
    peak = max(high, -low)
    # Resampling leaves a ripple of rounding errors on a constant level.
    if high - low <= 1e-5 * peak or peak < np.finfo(np.float32).tiny:
        return None
    scaled = samples / np.float32(peak)  # so that squares neither overflow nor vanish
    frames = scaled[: len(scaled) // size * size].reshape(-1, size)
    power = frames.var(axis=1)
    # Leave the near-silent frames out of the level, or a long gap would lower it.
    level = power[power >= 1e-3 * power.mean()].mean()
    sounding = power > level * 10 ** (-QUIET_FRAME_DB / 10)
    if not sounding.any():
        return None
    kept = scaled if sounding.all() else frames[sounding].ravel()
    kept -= kept.mean()
    kept /= kept.std()
    return Sound(kept, round(10 * np.log10(float(level)) + 20 * np.log10(peak)))


def evenly_spaced(sounds: Iterable[Sound], limit: int) -> tuple[list[Sound], bool]:
    """Pick at most `limit` sounds, none faint, and tell whether that is all that count."""
    kept: list[Sound] = []
    step, seen, loudest = 1, 0, QUIETEST
    for sound in sounds:
        if sound.decibels > loudest:
            loudest = sound.decibels
            kept = [other for other in kept if not is_faint(other.decibels, loudest)]
            if not kept:
                step, seen = 1, 0
        if is_faint(sound.decibels, loudest):
            continue
        if seen % step == 0:
            kept.append(sound)
            if len(kept) > 2 * limit:  # the length is unknown, so thin out as it grows
                kept, step = kept[::2], 2 * step
        seen += 1
    count = min(limit, len(kept))
    picks = [kept[(2 * index + 1) * len(kept) // (2 * count)] for index in range(count)]
    return picks, step == 1 and count == len(kept)


def is_faint(decibels: int, loudest: int) -> bool:
    """Tell whether a segment is mere background beside the recording's loudest."""
    return decibels < loudest - FAINT_SEGMENT_DB
