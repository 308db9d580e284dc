"""Look over a training set before the slow work, and choose its band and segment length."""

from __future__ import annotations

import numpy as np

from fastfeat.audio.band import (
    BASE_RATE,
    USABLE_SHARE,
    Band,
    energy_frequencies,
    needed_rate,
    shared_rate,
)
from fastfeat.audio.recording import MIN_SECONDS, Recording
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import members_of
from fastfeat.errors import SettingError
from fastfeat.model.encoder import Encoder
from fastfeat.model.settings import Settings
from fastfeat.parallel.runner import Runner

_PROBES_PER_CLASS = 9


def plan_encoder(
    preset: str, settings: Settings, data: Dataset, labels: Indices, runner: Runner
) -> Encoder:
    """Return an encoder for these clips, with its views yet to be learned."""
    # Rounded, so that clips of nearly one length give the same segments in every fold.
    median = max(MIN_SECONDS, float(f"{np.median(data.seconds):.2g}"))
    segment = settings.segment_seconds or min(median, settings.max_segment_seconds)
    band = _band(settings, data, labels, runner)
    return Encoder(preset, settings, band, segment, min(median, segment))


def _band(settings: Settings, data: Dataset, labels: Indices, runner: Runner) -> Band:
    classes = members_of(labels)
    limit = shared_rate([np.take(data.rates, members).tolist() for members in classes])
    rate = settings.sample_rate or BASE_RATE
    if limit > BASE_RATE and not settings.sample_rate:
        probes = np.concatenate([m[:: -(-len(m) // _PROBES_PER_CLASS)] for m in classes])
        energy: list[list[tuple[float, float]]] = [[] for _ in classes]
        recordings = data.take(probes).recordings()
        for index, found in runner.each("Choosing the band", _energy, recordings):
            energy[labels[probes[index]]].append(found)
        rate = needed_rate(energy, limit)
    fmax = settings.fmax or USABLE_SHARE * (settings.sample_rate or min(rate, limit))
    if fmax > rate / 2:
        raise SettingError(f"fmax={fmax} is above half of {rate} Hz; set sample_rate too")
    return Band(rate, float(fmax))


def _energy(recording: Recording) -> tuple[float, float]:
    return energy_frequencies(recording.clip)
