"""Views of a stretch of a stream, which do not depend on where the stretch begins or ends.

A segment's views are relative to the level of the whole segment. A stream cannot wait for that,
so here every level is a mean over the frames that came before.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastfeat.audio.band import Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.front_end import TRANSFORMS, FrontEnd, Spectrogram, shared_transforms
from fastfeat.audio.segments import Span
from fastfeat.kernels.spectra import View, scaled_views

LEVEL_FRAMES = 96  # at most
_CQT_REACH = 2**15  # samples; half of the longest filter, at 64 bins an octave


def reach(front_end: FrontEnd) -> tuple[int, int]:
    """Return how many samples before and after its own start a column depends on."""
    hop, width = front_end.hop_length, front_end.shrink[1]
    half = -(-(_CQT_REACH if front_end.front_end == "cqt" else front_end.n_fft // 2) // hop) * hop
    return half + hop * (LEVEL_FRAMES + width * _memory(front_end)), half + hop * (width - 1)


def view_columns(
    span: Span,
    band: Band,
    front_ends: Sequence[FrontEnd],
    wanted: Sequence[range],
    level_frames: int = LEVEL_FRAMES,
) -> list[Spectrogram]:
    """Return some columns of each view. Beyond the stream's ends, its first and last repeat.

    The span holds all the samples within `reach` of those columns that the stream has.
    """
    results: dict[int, Spectrogram] = {}
    for (name, options), views in shared_transforms(tuple(front_ends), 1).items():
        own = [(front_ends[index], wanted[index]) for index in views]
        hop = own[0][0].hop_length
        start = max(0, min(x.start * hop * one.shrink[1] - reach(one)[0] for one, x in own))
        stop = max((x.stop - 1) * hop * one.shrink[1] + reach(one)[1] for one, x in own)
        samples = span.samples[start - span.start : stop - span.start]
        transform = TRANSFORMS[name]
        if transform.gives_magnitudes:
            frames = transform.function(samples, band, **dict(options))
            power = np.einsum("ij,ij->j", frames, frames, dtype=np.float64) / len(frames)
            frames = frames * (_trailing_mean(power, level_frames) + 1e-30) ** np.float32(-0.5)
        else:
            frames = transform.function(_at_unit_level(samples), band, **dict(options))
        for index, (front_end, columns) in zip(views, own, strict=True):
            results[index] = _view(frames, start // hop, front_end, columns)
    return [results[index] for index in range(len(front_ends))]


def _view(frames: Spectrogram, first_frame: int, front_end: FrontEnd, wanted: range) -> Spectrogram:
    first, width = max(0, wanted.start - _memory(front_end)), front_end.shrink[1]
    part = frames[:, first * width - first_frame : wanted.stop * width - first_frame]
    if lacking := (wanted.stop - first) * width - part.shape[1]:
        part = np.concatenate([part, frames[:, -1:].repeat(lacking, axis=1)], axis=1)
    (view,) = scaled_views(part, [View(front_end.shrink)])
    if TRANSFORMS[front_end.front_end].gives_magnitudes:
        if front_end.gain_frames:
            view *= (_trailing_mean(view, front_end.gain_frames) + 0.01) ** -0.9
        if front_end.over_median is not None:  # a geometric mean stands in for the median
            usual = np.exp(_trailing_mean(np.log(view + 1e-4), LEVEL_FRAMES))
            view = np.log1p((view / usual - front_end.over_median).clip(0))
        elif front_end.floor_db is not None:
            view = np.log(view * 10 ** (front_end.floor_db / 20) + 1)
    if wanted.start < 0:
        return np.concatenate([view[:, :1].repeat(-wanted.start, axis=1), view], axis=1)
    return view[:, wanted.start - first :]


def _memory(front_end: FrontEnd) -> int:
    """Return how many earlier columns a view's scale looks at."""
    return (front_end.gain_frames or 0) + LEVEL_FRAMES * (front_end.over_median is not None)


def _trailing_mean(values: Spectrogram, count: int) -> Spectrogram:
    """Return the mean of each value and those before it along the last axis, up to `count`."""
    if values.ndim == 1:  # powers, whose range is too wide for differences of sums
        sums = np.convolve(values, np.ones(count))[: len(values)]
    else:
        sums = values.cumsum(axis=-1, dtype=np.float64)
        sums[..., count:] -= sums[..., :-count].copy()
    return (sums / np.arange(1, sums.shape[-1] + 1).clip(max=count)).astype(np.float32)


def _at_unit_level(samples: Samples) -> Samples:
    return samples / np.float32(samples.std(dtype=np.float64) or 1)
