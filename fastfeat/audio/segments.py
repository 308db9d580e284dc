"""Cut a stream of samples into segments, and find the sound in each.

Everything here holds a few segments at most, however long the recording is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastfeat.audio.decoders.sources import Samples
from fastfeat.kernels.spectra import Bank, Summed, write_spectrogram

FRAME_SECONDS = 0.02
_SHORTEST_FRAME = 160  # samples, so that a frame holds a few cycles at any rate
QUIET_FRAME_DB = 50  # a frame this far below its segment is a gap
_LOOKAHEAD = 3  # segments held back, so that the remainder can be shared among them
_FRAME, _FRAMES_PER_CELL = 256, 8
_BAND_EDGES = [1, 5, 10, 16, 24, 36, 52, 76, 129]
_BANDS = Bank.of(_BAND_EDGES[:-1], [np.ones(width) for width in np.diff(_BAND_EDGES)])
_WINDOW = np.hanning(_FRAME).astype(np.float32)
_CHANGE = 7  # times a band's usual power


@dataclass(frozen=True)
class Span:
    """A stretch of a recording that begins `start` samples in."""

    start: int
    samples: Samples


@dataclass(frozen=True)
class Segment:
    """The sounding frames between two times, joined, centred and scaled to unit RMS."""

    start: float
    end: float
    level: int  # in decibels, before scaling
    samples: Samples
    tempo: float = 1.0  # an augmented copy may be heard faster

    @cached_property
    def is_steady(self) -> bool:
        """Tell whether no band ever rises well above its usual level, as in hiss, hum or rain."""
        start = self.samples[: 2**14]  # enough to tell for most music and speech
        return not any(map(_changes, [start, self.samples][: 1 + (len(self.samples) > 2**14)]))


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


def find_sound(span: Span, rate: int) -> Segment | None:
    """Drop a span's gaps and its level. Return None for silence or a constant level."""
    samples = span.samples
    size = min(len(samples), max(_SHORTEST_FRAME, round(FRAME_SECONDS * rate)))
    low, high = float(samples.min()), float(samples.max())
    peak = max(high, -low)
    # Resampling leaves a ripple of rounding errors on a constant level.
    if high - low <= 1e-5 * peak or peak < np.finfo(np.float32).tiny:
        return None
    scaled = samples / np.float32(peak)  # so that squares neither overflow nor vanish
    frames = scaled[: len(scaled) // size * size].reshape(-1, size)
    centred = frames - np.einsum("ij->i", frames)[:, None] / size
    power = np.vecdot(centred, centred) / size
    # Leave the near-silent frames out of the level, or a long gap would lower it.
    level = power[power >= 1e-3 * power.mean()].mean()
    sounding = power > level * 10 ** (-QUIET_FRAME_DB / 10)
    if not sounding.any():
        return None
    kept = scaled if sounding.all() else frames[sounding].ravel()
    kept -= kept.mean()
    kept *= np.sqrt(len(kept) / np.vecdot(kept, kept))
    decibels = round(10 * np.log10(float(level)) + 20 * np.log10(peak))
    return Segment(span.start / rate, (span.start + len(samples)) / rate, decibels, kept)


def _changes(samples: Samples) -> bool:
    n_cells = len(samples) // (_FRAME * _FRAMES_PER_CELL)
    if n_cells < 2:
        return True  # too short to be called steady
    powers = np.empty((len(_BANDS.firsts), n_cells * _FRAMES_PER_CELL), np.float32)
    write_spectrogram(samples, 0, _FRAME, _WINDOW, _BANDS, Summed.POWERS, powers)
    cells = powers.reshape(len(powers), n_cells, -1).sum(axis=2).T
    cells.sort(axis=0)
    return bool((cells[-1] > _CHANGE * cells[n_cells // 3] + 1e-6 * cells.mean()).any())
