"""Choose the sample rate and the highest frequency that a model listens to.

The band goes up to wherever a class's sound stands out. It goes down to what every class can
hold, or missing treble would give a class away; but never so far that a class goes unheard.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.segments import equal_spans
from fastfeat.audio.spectrograms import stft

BASE_RATE = 22_050
USABLE_SHARE = 0.45  # of a rate; resamplers and codecs roll off above it
_BASE_FMAX = USABLE_SHARE * BASE_RATE
_TELEPHONE_FMAX = 3600  # a narrower band is heard at a lower rate, as if it were played faster
_LOWEST_FMAX = 20
_PROBE_FFT, _PROBE_SPAN, _PROBE_SPANS = 1024, 2**18, 32
_STANDS_OUT = 40  # times the median power, which steady noise never reaches
_CLIFF_DB = 25


@dataclass(frozen=True)
class Band:
    """Audio is resampled to `rate`, and nothing above `fmax` Hz is used."""

    rate: int
    fmax: float


@dataclass(frozen=True)
class Probe:
    """Where a clip's sound lies, in Hz."""

    bottom: float  # nine tenths of what stands out lies above this
    top: float  # it reaches up to here, if that is beyond the base band; otherwise 0
    reach: float  # hardly anything stands out above this
    cliff: float  # a resampler or a codec has left nothing above this; otherwise infinity


def probe(blocks: Iterable[Samples], rate: int) -> Probe:
    """Look at the start of a clip, and at more of it if it could hold calls beyond the band."""
    total, events = np.zeros((2, _PROBE_FFT // 2 + 1))
    for span in islice(equal_spans(blocks, _PROBE_SPAN), _PROBE_SPANS if rate > BASE_RATE else 1):
        centred = span.samples - span.samples.mean()
        power = stft(centred, rate, n_fft=_PROBE_FFT, hop_length=_PROBE_FFT) ** 2
        power = power[:, 1:-1] if power.shape[1] > 2 else power  # the ends of a span click
        steady = np.median(power, axis=1)
        total += power.sum(axis=1)
        events += power.sum(axis=1, where=power > _STANDS_OUT * steady[:, None])
        # A tone stands above the frequencies around it, by more than so few frames would by chance.
        is_tone = steady > (3 + _STANDS_OUT / power.shape[1]) * scipy.ndimage.median_filter(
            steady, 31
        )
        events += is_tone * steady * power.shape[1]
    hertz = np.fft.rfftfreq(_PROBE_FFT, 1 / rate)
    profile = events if events.sum() > 1e-6 * total.sum() else total
    top, edge = 0.0, _BASE_FMAX
    while edge < USABLE_SHARE * rate:
        above, just_below = hertz > edge, (hertz > edge / 4) & (hertz <= edge)
        if events[above].sum() > events[just_below].sum() + 1e-6 * total.sum():
            top = _quantile(hertz, events * above, 0.95)
        elif profile is total and total[above].sum() > total[~above].sum():
            top = _quantile(hertz, total, 0.95)
        edge *= 2
    bottom, reach = (_quantile(hertz, profile, share) for share in (0.1, 0.999))
    return Probe(max(bottom, 0.5 * top), top, reach, _cliff(hertz, total))


def choose_band(rates: Sequence[Sequence[int]], probes: Sequence[Sequence[Probe]]) -> Band:
    """Return the band for the rates of each class's files, and probes of some of them."""
    # A quarter of a class's files set its limit, so that an odd one is outvoted.
    limits = [USABLE_SHARE * sorted(own)[(len(own) + 1) // 4] for own in rates]
    heard = [own for own in probes if own]
    bottom = max((float(np.median([one.bottom for one in own])) for own in heard), default=0)
    top = max((sorted(one.top for one in own)[2 * len(own) // 3] for own in heard), default=0)
    limit = min((x for x in limits if x > bottom), default=max(limits))
    for cliffs in (np.array([one.cliff for one in own]) for own in heard if len(own) > 1):
        # Sounds end at different frequencies, but one encoder cuts them all at the same. A cliff
        # near the sound of any class is more likely the edge of a call.
        shared = (x for x in cliffs if np.isclose(cliffs, x, rtol=0.04).mean() > 0.5)
        limit = min([limit, *(0.96 * x for x in shared if x > 2 * bottom)])
    raised = _BASE_FMAX * 2 ** math.ceil(math.log2(max(1, top / _BASE_FMAX)))
    if limit < _TELEPHONE_FMAX / 2:  # a slow sound may fill only the bottom of its files' band
        reaches = [np.quantile([one.reach for one in own] or limit, 0.75) for own in probes]
        limit = min(limit, max(_LOWEST_FMAX, 2 * float(max(reaches))))
    fmax = float(round(min(limit, raised), 1))
    lowered = BASE_RATE * min(1, fmax / _TELEPHONE_FMAX)
    return Band(round(max(lowered, fmax / USABLE_SHARE)), fmax)


def _quantile(hertz: NDArray[np.floating], power: NDArray[np.floating], share: float) -> float:
    below = power.cumsum()
    return float(hertz[np.searchsorted(below, share * below[-1])])


def _cliff(hertz: NDArray[np.floating], power: NDArray[np.floating]) -> float:
    """Return the lowest frequency above which a spectrum falls away for good."""
    above = np.maximum.accumulate(power[::-1])[::-1]
    for index in range(int(np.searchsorted(hertz, 0.9 * _TELEPHONE_FMAX)), len(hertz) * 4 // 5):
        before = power[index * 9 // 10 : index + 1]
        after = above[index * 21 // 20 + 1] * 10 ** (_CLIFF_DB / 10)
        if power[index] > after and np.median(before) > after:
            return float(hertz[index])
    return math.inf
