"""The constant-Q transform, computed on the spectra of frames.

A bin is the product of a frame with a Hann-windowed sinusoid at its centre. By Parseval's theorem
that is a weighted sum of a narrow band of the frame's spectrum.

Stages take about two octaves each, from the top, and hand a decimated signal down. So frames are
equally short in every stage, and the weights depend on neither the hop nor the clip's length.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfeat import checks
from fastfeat.audio.frames import MAX_LENGTH, checked_samples
from fastfeat.kernels import spectra
from fastfeat.kernels.scaling import Floats
from fastfeat.kernels.spectra import DECIMATION, Bank, Summed

C1_HZ = 440 * 2 ** (-45 / 12)
MAX_FILTER_SAMPLES = 2**21
_LOBES = 4  # half the width kept of a filter's spectrum, in units of rate / length
_SPREAD = 1.1  # how much longer that leaves the filter
_MOST_SHIFTS = 2**13


class _Stage(NamedTuple):
    depth: int  # decimations before it
    first_bin: int
    stop_bin: int
    lowest: float  # centre, in cycles a sample at this stage's rate
    bins_per_octave: int
    quality: float  # cycles in each filter
    n_fft: int  # that holds the longest filter


def cqt(
    samples: ArrayLike,
    rate: float,
    *,
    hop_length: int = 512,
    fmin: float | None = None,
    n_bins: int = 84,
    bins_per_octave: int = 12,
    filter_scale: float = 1.0,
) -> Floats:
    """Return constant-Q magnitudes of shape (n_bins, 1 + len(samples) // hop_length).

    Bin k is centred on `fmin * 2 ** (k / bins_per_octave)` Hz; `fmin` defaults to C1, 32.7 Hz.
    """
    signal, gain = checked_samples(samples)
    output = constant_q(
        signal if gain == 1 else np.ldexp(signal, int(math.log2(gain))),
        checks.positive("rate", rate),
        checks.whole("hop_length", hop_length, most=MAX_LENGTH),
        C1_HZ if fmin is None else checks.positive("fmin", fmin),
        checks.whole("n_bins", n_bins, most=2**13),
        checks.whole("bins_per_octave", bins_per_octave, most=2**13),
        checks.positive("filter_scale", filter_scale),
    )
    return output if gain == 1 else np.ldexp(output, -int(math.log2(gain)))


def constant_q(
    signal: Floats,
    rate: float,
    hop: int,
    fmin: float,
    n_bins: int,
    bins_per_octave: int,
    filter_scale: float = 1.0,
) -> Floats:
    """Return what `cqt` does, for arguments that are known to be sound."""
    stages = _plan(rate, fmin, n_bins, bins_per_octave, filter_scale)
    output = np.empty((n_bins, 1 + len(signal) // hop), np.float32)
    depth = origin = 0  # the decimations so far, and where the clip starts in their result
    for stage in stages:
        while depth < stage.depth:
            signal, depth = spectra.decimated(signal, origin), depth + 1
            origin = spectra.DECIMATED_ORIGIN
        step, rows = hop / DECIMATION**depth, output[stage.first_bin : stage.stop_bin]
        # Where frames overlap a lot, one of twice the size can stand for many of them.
        shifts = int(2 * stage.n_fft / step) if hop.bit_count() == 1 else 0
        shifts = shifts if 8 <= shifts <= min(_MOST_SHIFTS, rows.shape[1] / 2) else 0
        n_fft = stage.n_fft * (2 if shifts else 1)
        first, filters = origin - n_fft // 2, _filters(stage, n_fft)
        spectra.write_spectrogram(signal, first, step, *filters, Summed.AMPLITUDES, rows, shifts)
    return output


@lru_cache(maxsize=32)
def _plan(
    rate: float, fmin: float, n_bins: int, bins_per_octave: int, filter_scale: float
) -> tuple[_Stage, ...]:
    # Neighbouring filters cross at about half their height, as in librosa.
    quality = filter_scale / math.tanh(math.log(2) / bins_per_octave)
    fitting = 1 + math.floor(bins_per_octave * math.log2(rate / 2 / fmin / (1 + 0.75 / quality)))
    if n_bins > fitting:
        raise ValueError(
            f"n_bins={n_bins} reaches past {rate / 2:g} Hz, half the rate; {max(0, fitting)} bins "
            f"fit from fmin={fmin:g} with bins_per_octave={bins_per_octave}"
        )
    if quality * rate / fmin > MAX_FILTER_SAMPLES:
        raise ValueError(
            f"the lowest filter would be over {MAX_FILTER_SAMPLES:,} samples long; "
            "raise fmin or lower bins_per_octave"
        )
    centres = fmin / rate * 2 ** (np.arange(n_bins) / bins_per_octave)  # in cycles a sample
    stages, depth = [], 0
    while len(centres):
        edges, lengths = centres * (1 + _LOBES / quality), _SPREAD * quality / centres
        needed = lengths[edges * DECIMATION > spectra.PASSBAND]  # by bins that cannot wait
        if len(needed):
            n_fft = max(spectra.SHORTEST_FFT, 2 ** math.ceil(math.log2(needed[0])))
            first = int(np.count_nonzero(lengths > n_fft))
            bins = first, len(centres), float(centres[first]), bins_per_octave
            stages.append(_Stage(depth, *bins, quality, n_fft))
            centres = centres[:first]
        centres, depth = centres * DECIMATION, depth + 1
    return tuple(stages)


@lru_cache(maxsize=64)
def _filters(stage: _Stage, n_fft: int) -> tuple[Floats, Bank]:
    """Return a flat window, and the spectra of a stage's filters."""
    octaves = np.arange(stage.stop_bin - stage.first_bin) / stage.bins_per_octave
    centres = n_fft * stage.lowest * 2**octaves  # in Fourier bins
    widths = centres / stage.quality
    firsts = np.maximum(0, np.ceil(centres - _LOBES * widths)).astype(int)
    stops = np.minimum(n_fft // 2, np.floor(centres + _LOBES * widths)).astype(int) + 1
    owners = np.repeat(np.arange(len(centres)), stops - firsts)
    bins = np.concatenate(list(map(np.arange, firsts, stops)))
    offsets = (bins - centres[owners]) / widths[owners]
    hann = np.sinc(offsets) + (np.sinc(offsets - 1) + np.sinc(offsets + 1)) / 2
    # Fading the last lobe out, rather than cutting it off, keeps the filter short in time.
    fade = np.cos(np.pi / 2 * np.clip(np.abs(offsets) - (_LOBES - 1), 0, 1)) ** 2
    to_middle = 1 - 2 * (bins % 2)  # a delay of half the frame
    weights = hann * fade * to_middle * np.sqrt(DECIMATION**stage.depth / (n_fft * widths[owners]))
    bands = np.split(weights, np.cumsum(stops - firsts)[:-1])
    return np.ones(n_fft, np.float32), Bank.of(firsts.tolist(), bands)
