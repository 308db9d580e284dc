"""Find clips with the same audio, though re-encoded, quieter, noisier, trimmed or a little faster.

`signature` describes each clip, `likely_pairs` picks the few pairs that are worth reading again,
and `correlation` compares their samples. The shorter clip is judged by its first 30 seconds.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import soxr
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import uniform_filter1d

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.reading import AudioStream, Clip, open_audio
from fastfeat.audio.spectrograms import stft

SIGNATURE_SIZE = 256
_MAX_SECONDS, _MAX_SAMPLES = 30, 3_000_000
_BAND_EDGES = np.geomspace(4, 500_000, 16 * SIGNATURE_SIZE + 1)  # in Hz; the same at every rate
_MIN_SIMILARITY = 0.3  # signatures of unrelated noises have a spread of 1/16
_ALL_PAIRS_UP_TO, _ROUNDS, _BLOCK = 30_000, 48, 256
_MIN_OVERLAP = 0.6  # of the shorter clip
_SEARCH_RATE = 4000  # the lowest at which a long clip is searched, which bounds how far
_DRIFT, _MIN_DRIFT_SECONDS = 0.05, 5  # the largest change of speed, and the clip that it needs
_FRAMES_PER_SECOND, _SLACK_FRAMES = 86, 3
_MIN_DRIFTING_MATCH = 0.45  # low, as two transfers are also equalised differently


def signature(clip: Clip) -> NDArray[np.float32]:
    """Return the fine ripple of a clip's spectrum as a unit vector, or zeros for silence.

    Similar sounds share the outline of a spectrum, but only copies share its ripple.
    """
    with open_audio(clip) as stream:
        samples, rate = _centred(opening(stream, stream.rate)), stream.rate
    # A short clip is padded, so that its ripple does not depend on where the bins fall.
    size = fft.next_fast_len(max(len(samples), 4 * min(len(samples), rate)), real=True)
    below = np.cumsum(np.abs(fft.rfft(samples, size)) ** 2, dtype=np.float64)
    at_edges = np.interp(_BAND_EDGES * size / rate, np.arange(len(below)) + 0.5, below)
    # Unlike a logarithm, a root gives little weight to the faint bands that codecs and noise alter.
    levels = np.diff(at_edges).clip(0) ** 0.25
    ripple = (levels - uniform_filter1d(levels, 5)).reshape(-1, SIGNATURE_SIZE).sum(axis=0)
    return (ripple / (np.linalg.norm(ripple) or 1)).astype(np.float32)


def likely_pairs(
    signatures: NDArray[np.float32], least: float = _MIN_SIMILARITY
) -> list[tuple[int, int]]:
    """Return (earlier, later) rows: each clip with the earlier one most like it, if any is close.

    Many copies of one clip are thus joined by a chain, and not by every pair.
    """
    closest = np.full(len(signatures), -1)
    similarity = np.full(len(signatures), least, np.float32)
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
        sides = signatures @ rng.standard_normal((signatures.shape[1], 16), np.float32) > 0
        order = np.lexsort(sides.T)
        yield from (np.sort(order[at : at + _BLOCK]) for at in range(0, len(order), _BLOCK))


def correlation(first: Clip, second: Clip) -> float:
    """Return how well two waveforms match over most of the shorter one; 0 if they are no copies."""
    with open_audio(first) as one, open_audio(second) as other:
        # If one was cut from the other, it starts no later than the difference in their lengths.
        brief, whole = sorted((one, other), key=lambda stream: stream.seconds or 0)
        reach = _MAX_SECONDS + ((whole.seconds or 0) - brief.seconds if brief.seconds else 0)
        rate = min(one.rate, other.rate)
        if reach > 2 * _MAX_SECONDS:
            rate = min(rate, max(_SEARCH_RATE, int(_MAX_SAMPLES / reach)))
        openings = opening(brief, rate), opening(whole, rate, reach)
    short, long = sorted(map(_centred, openings), key=len)
    return _whole_match(short, long) or _drifting_match(short, long, rate)


def _whole_match(short: Samples, long: Samples) -> float:
    """Return the best normalised cross-correlation, if it shows a copy."""
    overhang = int((1 - _MIN_OVERLAP) * len(short))
    lags = np.arange(-overhang, len(long) - len(short) + overhang + 1)
    correlations = _cross_correlation(short, long, len(long) + overhang)[lags]
    correlations /= np.sqrt(_energies(short, -lags, len(long)) * _energies(long, lags, len(short)))
    best, lag = correlations.max(), lags[correlations.argmax()]
    # Few samples match more easily by chance, as two takes of one vowel do.
    needed = np.interp(len(short), [4_000, 16_000], [0.95, 0.8])
    # Any two tones of one pitch match, but they do so at many lags.
    rival = correlations[np.abs(lags - lag) > max(32, len(short) // 200)].max(initial=0)
    best = min(float(best), 1)
    return best if best >= needed and 1 - rival > 2 * (1 - best) + 1e-5 else 0.0


def _drifting_match(short: Samples, long: Samples, rate: int) -> float:
    """Return the median correlation of brief pieces, if a change of speed lines them up.

    Two transfers of one tape differ in speed, and a dropped frame moves the lag. Then no one lag
    suits the waveforms, but the onsets of each second are still found, and along a straight line.
    """
    hop, n_seconds = rate // _FRAMES_PER_SECOND, len(short) // rate
    if hop < 16 or n_seconds < _MIN_DRIFT_SECONDS:
        return 0.0
    own, other = _onsets(short, hop), _onsets(long, hop)
    starts = _FRAMES_PER_SECOND * np.arange(min(n_seconds, own.shape[1] // _FRAMES_PER_SECOND))
    size = fft.next_fast_len(other.shape[1] + _FRAMES_PER_SECOND, real=True)
    spectra = fft.rfft(other, size)
    seconds = (fft.rfft(own[:, at : at + _FRAMES_PER_SECOND], size).conj() for at in starts)
    places = np.array([fft.irfft((spectra * x).sum(axis=0), size).argmax() for x in seconds])
    # Of the lines through two of the seconds, take the one that passes by the most.
    i, j = np.triu_indices(len(starts), 1)
    slopes = ((places[j] - places[i]) / (starts[j] - starts[i])).clip(1 - _DRIFT, 1 + _DRIFT)
    misses = places - places[i, None] - slopes[:, None] * (starts - starts[i, None])
    on_line = max(np.abs(misses) < _SLACK_FRAMES, key=np.count_nonzero)
    if on_line.sum() < max(_MIN_DRIFT_SECONDS - 1, _MIN_OVERLAP * len(starts)):
        return 0.0

    speed, lag = np.polyfit(starts[on_line], places[on_line], 1)
    readings = [(soxr.resample(short, 1, speed), lag), (short, np.mean((places - starts)[on_line]))]
    best = max(_median_match(x, long, round(at * hop), hop) for x, at in readings)
    return best if best >= _MIN_DRIFTING_MATCH else 0.0


def _median_match(short: Samples, long: Samples, lag: int, hop: int) -> float:
    """Return the median correlation of quarter seconds, each at its best lag near this one."""
    slack, length, matches = _SLACK_FRAMES * hop, hop * _FRAMES_PER_SECOND // 4, []
    stop = min(len(short), len(long) - lag - slack) - length
    for at in range(max(0, slack - lag), stop, length):
        piece, around = short[at:][:length], long[at + lag - slack :][: length + 2 * slack]
        if energy := float(piece @ piece) * float(around[slack:-slack] @ around[slack:-slack]):
            peak = _cross_correlation(piece, around, len(around))[: 2 * slack].max()
            matches.append(min(1, peak / np.sqrt(energy)))
    return float(np.median(matches or 0))


def _onsets(samples: Samples, hop: int) -> Samples:
    """Return (bands, frames): how fast the level of each band rises."""
    power = stft(samples, 1, n_fft=2 * hop, hop_length=hop) ** 2
    bands = np.add.reduceat(power, np.unique(np.geomspace(1, hop // 2, 20).astype(int)), axis=0)
    levels = np.log(bands + 1e-3 * bands.mean(axis=1, keepdims=True) + 1e-12)
    return levels[:, 2:] - levels[:, :-2]


def _cross_correlation(short: Samples, long: Samples, n_lags: int) -> Samples:
    # Positive frequencies alone give the envelope, which a lag between two samples hardly lowers.
    size = fft.next_fast_len(n_lags, real=True)
    return 2 * np.abs(fft.ifft(fft.rfft(long, size) * fft.rfft(short, size).conj(), size))


def _energies(samples: Samples, starts: NDArray[np.intp], length: int) -> NDArray[np.float64]:
    """Return the energy of each stretch, with a floor so that silent ones match nothing."""
    before = np.concatenate([[0], np.cumsum(samples**2, dtype=np.float64)])
    energies = before.take(starts + length, mode="clip") - before.take(starts, mode="clip")
    return energies.clip(1e-3 * before[-1] or 1)


def opening(stream: AudioStream, rate: int, seconds: float = _MAX_SECONDS) -> Samples:
    """Return the start of a clip."""
    wanted = min(round(seconds * rate), _MAX_SAMPLES)
    blocks, length = [], 0
    for block in stream.blocks(rate):
        blocks.append(block)
        length += len(block)
        if length >= wanted:
            break
    return np.concatenate(blocks)[:wanted]


def _centred(samples: Samples) -> Samples:
    """Return samples with a mean of zero and a peak of one."""
    samples = samples - np.float32(samples.mean(dtype=np.float64))
    return samples / (np.abs(samples).max() or 1)
