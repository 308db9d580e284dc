"""Find where, within an example of a sound, the sound is heard."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.band import Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.frames import Frames
from fastfeat.audio.spectrograms import mel_bank

Spans = NDArray[np.float64]  # (n, 2): starts and ends, in samples

_FRAME, _HOP, _BANDS = 512, 128, 24
_PAUSE = 4400  # samples; a shorter one is part of a sound


def heard_spans(samples: Samples, band: Band) -> Spans:
    """Return where an example stands out from its own background; all of it, if it is steady."""
    centred = samples - samples.mean()
    centred /= np.abs(centred).max() or 1
    bank = mel_bank(band.rate, _FRAME, _BANDS, 0, band.fmax)
    power = Frames(centred, _FRAME, _HOP, _FRAME).bands(bank)
    # Each band counts by its rise over its usual level, so that rumble hides no high call.
    usual = np.quantile(power, 0.2, axis=1, keepdims=True) + 1e-3 * power.max() + 1e-20
    rise = (power / usual).mean(axis=0)
    steady = np.quantile(rise, 0.1)
    if rise.max() < 8 * steady:
        return np.array([[0.0, len(samples)]])
    loud = np.flatnonzero(rise >= max(0.02 * rise.max(), 3 * steady)) * _HOP
    breaks = np.flatnonzero(np.diff(loud) > _PAUSE)
    starts, ends = loud[np.append(0, breaks + 1)], loud[np.append(breaks, -1)]
    return np.column_stack([starts - _HOP / 2, ends + _HOP / 2]).clip(0, len(samples))
