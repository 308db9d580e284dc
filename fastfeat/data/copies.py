"""Find clips that hold the same audio, though re-encoded, resampled, quieter, noisier or trimmed.

`signature` describes each clip, `likely_pairs` picks the few pairs that are worth reading again,
and `are_copies` compares their samples. A clip is judged by its first 30 seconds.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import uniform_filter1d

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.reading import AudioStream, Clip, open_audio

SIGNATURE_SIZE = 256
_MAX_SECONDS, _MAX_SAMPLES = 30, 3_000_000
_BAND_EDGES = np.geomspace(4, 500_000, 16 * SIGNATURE_SIZE + 1)  # in Hz; the same at every rate
_MIN_SIMILARITY = 0.3  # signatures of unrelated noises have a spread of 1/16
_ALL_PAIRS_UP_TO, _ROUNDS, _BLOCK = 30_000, 48, 256
_MIN_OVERLAP = 0.6  # of the shorter clip


def signature(clip: Clip) -> NDArray[np.float32]:
    """Return the fine ripple of a clip's spectrum as a unit vector, or zeros for silence.

    Similar sounds share the outline of a spectrum, but only copies share its ripple.
    """
    with open_audio(clip) as stream:
        samples, rate = _opening(stream, stream.rate), stream.rate
    # A short clip is padded, so that its ripple does not depend on where the bins fall.
    size = fft.next_fast_len(max(len(samples), 4 * min(len(samples), rate)), real=True)
    below = np.cumsum(np.abs(fft.rfft(samples, size)) ** 2, dtype=np.float64)
    at_edges = np.interp(_BAND_EDGES * size / rate, np.arange(len(below)) + 0.5, below)
    # Unlike a logarithm, a root gives little weight to the faint bands that codecs and noise alter.
    levels = np.diff(at_edges).clip(0) ** 0.25
    ripple = (levels - uniform_filter1d(levels, 5)).reshape(-1, SIGNATURE_SIZE).sum(axis=0)
    return (ripple / (np.linalg.norm(ripple) or 1)).astype(np.float32)


def likely_pairs(signatures: NDArray[np.float32]) -> list[tuple[int, int]]:
    """Return (earlier, later) rows: each clip with the earlier one most like it, if any is close.

    Many copies of one clip are thus joined by a chain, and not by every pair.
    """
    closest = np.full(len(signatures), -1)
    similarity = np.full(len(signatures), _MIN_SIMILARITY, np.float32)
    for members in _neighbourhoods(signatures):
        rows = signatures[members]
        for start in range(0, len(members), _BLOCK):
            later = members[start : start + _BLOCK]
            scores = rows[start : start + _BLOCK] @ rows[: start + _BLOCK].T
            scores[:, start:] *= np.tri(len(later), k=-1, dtype=bool)
            best = scores.argmax(axis=1)
            top = scores[np.arange(len(later)), best]
            better = top > similarity[later]
            closest[later[better]], similarity[later[better]] = members[best[better]], top[better]
    return [(first, second) for second, first in enumerate(closest.tolist()) if first >= 0]


def _neighbourhoods(signatures: NDArray[np.float32]) -> Iterator[NDArray[np.intp]]:
    """Yield sorted sets of rows, such that two similar rows very likely meet in one of them."""
    if len(signatures) <= _ALL_PAIRS_UP_TO:
        yield np.arange(len(signatures))
        return
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS):  # similar rows mostly fall on the same side of a random plane
        sides = signatures @ rng.standard_normal((SIGNATURE_SIZE, 16), np.float32) > 0
        order = np.lexsort(sides.T)
        yield from (np.sort(order[at : at + _BLOCK]) for at in range(0, len(order), _BLOCK))


def are_copies(first: Clip, second: Clip) -> bool:
    """Return whether two waveforms match over most of the shorter one."""
    with open_audio(first) as one, open_audio(second) as other:
        rate = min(one.rate, other.rate)
        short, long = sorted((_opening(one, rate), _opening(other, rate)), key=len)
    lag, matches = _align(short, long)
    if matches or len(short) < 5 * rate:
        return matches
    # A drifting clock or a dropped frame moves the lag, so let each second find its own.
    starts = range(max(0, -lag), min(len(short), len(long) - lag) - rate + 1, rate)
    seconds = sum(_align(short[at:][:rate], long[at + lag :][:rate])[1] for at in starts)
    return seconds * rate >= _MIN_OVERLAP * len(short)


def _align(short: Samples, long: Samples) -> tuple[int, bool]:
    """Return the lag with the best normalised cross-correlation, and whether it shows a copy."""
    overhang = int((1 - _MIN_OVERLAP) * len(short))
    lags = np.arange(-overhang, len(long) - len(short) + overhang + 1)
    size = fft.next_fast_len(len(long) + overhang, real=True)
    # Positive frequencies alone give the envelope, which a lag between two samples hardly lowers.
    cross = fft.rfft(long, size) * fft.rfft(short, size).conj()
    correlations = 2 * np.abs(fft.ifft(cross, size))[lags]
    correlations /= np.sqrt(_energies(short, -lags, len(long)) * _energies(long, lags, len(short)))
    best, lag = correlations.max(), lags[correlations.argmax()]
    # Few samples match more easily by chance, as two takes of one vowel do.
    needed = np.interp(len(short), [4_000, 16_000], [0.95, 0.8])
    # Any two tones of one pitch match, but they do so at many lags.
    rival = correlations[np.abs(lags - lag) > max(32, len(short) // 200)].max(initial=0)
    return int(lag), bool(best >= needed and 1 - rival > 2 * (1 - min(best, 1)) + 1e-5)


def _energies(samples: Samples, starts: NDArray[np.intp], length: int) -> NDArray[np.float64]:
    """Return the energy of each stretch, with a floor so that silent ones match nothing."""
    before = np.concatenate([[0], np.cumsum(samples**2, dtype=np.float64)])
    energies = before.take(starts + length, mode="clip") - before.take(starts, mode="clip")
    return energies.clip(1e-3 * before[-1] or 1)


def _opening(stream: AudioStream, rate: int) -> Samples:
    """Return the start of a clip, centred and with a peak of one."""
    wanted = min(_MAX_SECONDS * rate, _MAX_SAMPLES)
    blocks, length = [], 0
    for block in stream.blocks(rate):
        blocks.append(block)
        length += len(block)
        if length >= wanted:
            break
    samples = np.concatenate(blocks)[:wanted]
    samples -= np.float32(samples.mean(dtype=np.float64))
    return samples / (np.abs(samples).max() or 1)
