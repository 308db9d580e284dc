"""The constant-Q transform, computed on the spectrum of the signal.

A bin is the signal filtered by a Hann-windowed sinusoid and sampled once a hop. On the spectrum
of a chunk that is a product with a narrow band, folded to as many points as the chunk has frames,
and one short inverse FFT. One sparse matrix does the product and the fold for every bin.

Stages take three octaves each, from the top, and hand a decimated signal down. So every chunk is
a few thousand samples, the matrices stay in the cache, and they do not depend on the clip's length.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray
from scipy import fft, sparse

from fastfeat import checks
from fastfeat.audio.frames import MAX_LENGTH, checked_samples
from fastfeat.kernels.scaling import Floats

C1_HZ = 440 * 2 ** (-45 / 12)
MAX_FILTER_SAMPLES = 2**21
_STAGE_RATIO = 8
_LOBES = 4  # half the width kept of a filter's spectrum, in units of rate / length
_PASSBAND = 0.75  # the share of the decimated band that decimation leaves untouched
_DECIMATION_REACH = 48  # half the decimation filter, in decimated samples
_BATCH_SAMPLES = 2**17


@dataclass(frozen=True)
class _Stage:
    first_bin: int
    centres: tuple[float, ...]  # in cycles a sample, at this stage's rate
    quality: float  # cycles in each filter
    gain: float
    hop: int
    next_hop: int
    margin: int  # frames at each end of a chunk that its circular convolution spoils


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
    signal = checked_samples(samples)
    hop = checks.whole("hop_length", hop_length, most=MAX_LENGTH)
    n_bins = checks.whole("n_bins", n_bins, most=2**13)
    stages = _plan(
        checks.positive("rate", rate),
        hop,
        C1_HZ if fmin is None else checks.positive("fmin", fmin),
        n_bins,
        checks.whole("bins_per_octave", bins_per_octave, most=2**13),
        checks.positive("filter_scale", filter_scale),
    )
    # Decimation smears the signal past its ends, and the stages below need that part too.
    spare = math.ceil(_DECIMATION_REACH / stages[-1].hop) if stages[-1].hop < hop else 0
    n_frames = 1 + len(signal) // hop
    output = np.empty((n_bins, n_frames), np.float32)
    lead = spare
    for stage in stages:
        rows = output[stage.first_bin : stage.first_bin + len(stage.centres)]
        signal = _run_stage(stage, signal, lead, spare, rows)
        lead = 0
    return output


def _run_stage(stage: _Stage, signal: Floats, lead: int, spare: int, rows: Floats) -> Floats:
    """Fill `rows`, and return the next stage's signal, which begins `spare` frames early.

    This stage's signal begins as early once `lead` frames of silence are put before it.
    """
    hop, next_hop, margin = stage.hop, stage.next_hop, stage.margin
    n_frames = rows.shape[1] + 2 * spare
    usual = max(8 * margin, 8192 // hop)
    size = 1 << (min(usual, n_frames + 2 * margin) - 1).bit_length()  # frames in a chunk
    kept = size - 2 * margin
    n_chunks = math.ceil(n_frames / kept)
    padded = np.zeros((n_chunks * kept + 2 * margin) * hop, np.float32)
    signal = signal[: n_frames * hop]
    padded[(margin + lead) * hop :][: len(signal)] = signal
    chunks = as_strided(padded, (size * hop, n_chunks), (4, 4 * kept * hop), writeable=False)

    below = np.empty((n_chunks, kept * next_hop), np.float32) if next_hop < hop else signal
    batch = max(1, _BATCH_SAMPLES // (size * max(hop, len(rows))))
    for first in range(0, n_chunks, batch):
        # Chunks are columns, so the FFTs and the sparse product all run across them in vectors.
        spectra = fft.rfft(chunks[:, first : first + batch], axis=0)
        if len(rows):
            folded = (_filter_bank(stage, size) @ spectra.view(np.float32)).view(np.complex64)
            bands = fft.ifft(folded.reshape(len(rows), size, -1), axis=1, overwrite_x=True)
            frames = np.abs(bands[:, margin:-margin]).transpose(0, 2, 1).reshape(len(rows), -1)
            start = first * kept - spare
            target = rows[:, max(0, start) : max(0, start + frames.shape[1])]
            target[:] = frames[:, max(0, -start) :][:, : target.shape[1]]
        if next_hop < hop:
            lowpass = _lowpass(size * next_hop, hop / next_hop)
            low = fft.irfft(spectra[: len(lowpass)] * lowpass, size * next_hop, axis=0)
            below[first : first + batch] = low[margin * next_hop : -margin * next_hop].T
    return below.ravel() if next_hop < hop else padded[margin * hop :]


@lru_cache(maxsize=64)
def _plan(
    rate: float, hop: int, fmin: float, n_bins: int, bins_per_octave: int, filter_scale: float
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
    centres = fmin / rate * 2 ** (np.arange(n_bins) / bins_per_octave)
    edges = centres * (1 + _LOBES / quality)
    stages = []
    stop, top_hop, allowed = n_bins, hop, 1
    while stop:
        allowed *= _STAGE_RATIO
        first = int(np.searchsorted(edges, _PASSBAND / (2 * allowed)))
        if first < bins_per_octave:  # too few to repay another stage
            first = 0
        # Cutting a spectrum short decimates by any ratio, so the next hop can be a power of two.
        next_hop = min(hop, 1 << (math.ceil(top_hop / allowed) - 1).bit_length()) if first else hop
        own = centres[first:stop] * (top_hop / hop)
        margin = max(
            math.ceil(0.55 * quality / own[0] / hop) if len(own) else 0,
            math.ceil(2 * _DECIMATION_REACH / next_hop) if next_hop < hop else 0,
        )
        if margin:
            gain = math.sqrt(top_hop / hop)
            stages.append(_Stage(first, tuple(own.tolist()), quality, gain, hop, next_hop, margin))
        stop, hop = first, next_hop
    return tuple(stages)


@lru_cache(maxsize=64)
def _filter_bank(stage: _Stage, size: int) -> sparse.csr_array:
    """Return the matrix from a chunk's spectrum to (bins * size) points of folded bands."""
    n_fft = size * stage.hop
    centres = np.array(stage.centres) * n_fft
    widths = centres / stage.quality
    starts = np.maximum(0, np.ceil(centres - _LOBES * widths)).astype(np.int32)
    stops = np.minimum(n_fft // 2, np.floor(centres + _LOBES * widths)).astype(np.int32) + 1
    bins = np.repeat(np.arange(len(centres), dtype=np.int32), stops - starts)
    columns = np.concatenate(list(map(np.arange, starts, stops)), dtype=np.int32)
    offsets = (columns - centres[bins]) / widths[bins]
    hann = np.sinc(offsets) + (np.sinc(offsets - 1) + np.sinc(offsets + 1)) / 2
    # Fading the last lobe out, rather than cutting it off, keeps the filter short in time.
    weights = hann * _fade(np.abs(offsets) - (_LOBES - 1))
    weights *= stage.gain * np.sqrt(n_fft / widths[bins]) / stage.hop
    return sparse.csr_array(
        (weights.astype(np.float32), (bins * size + columns % size, columns)),
        shape=(len(centres) * size, n_fft // 2 + 1),
    )


@lru_cache(maxsize=64)
def _lowpass(n_samples: int, decimation: float) -> Floats:
    share = np.arange(n_samples // 2 + 1) / (n_samples / 2)
    return (_fade((share - _PASSBAND) / (1 - _PASSBAND)) / decimation).astype(np.float32)[:, None]


def _fade(position: NDArray[np.floating]) -> NDArray[np.floating]:
    """Fall smoothly from 1 at position 0 to 0 at position 1."""
    return np.cos(np.pi / 2 * np.clip(position, 0, 1)) ** 2
