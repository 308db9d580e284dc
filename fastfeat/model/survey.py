"""Look over a training set before the slow work, and choose its band and segment length."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastfeat.audio.band import BASE_RATE, USABLE_SHARE, Band, Probe, choose_band, probe
from fastfeat.audio.front_end import FrontEnd
from fastfeat.audio.reading import MIN_SECONDS, open_audio
from fastfeat.audio.recording import Recording
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import members_of
from fastfeat.errors import SettingError
from fastfeat.model.encoder import Encoder, trial_segment
from fastfeat.model.settings import SEGMENT_SECONDS, Settings
from fastfeat.parallel.runner import Cached, Runner

_PROBES = 45  # shared among the classes, but at least five of each
_FRAMES_PER_SEGMENT = 40


def plan_encoder(
    preset: str, settings: Settings, data: Dataset, labels: Indices, runner: Runner
) -> Encoder:
    """Return an encoder for these clips, with its views yet to be learned."""
    band = plan_band(settings, data, labels, runner)
    # At a lowered rate everything is slower, so a segment may be as much longer.
    slowness = 1 if settings.sample_rate else max(1, BASE_RATE / band.rate)
    longest = min(round(slowness * settings.max_segment_seconds, 2), SEGMENT_SECONDS[1])
    # Rounded, so that clips of nearly one length give the same segments in every fold.
    median = max(MIN_SECONDS, float(f"{np.median(data.seconds):.2g}"))
    segment = settings.segment_seconds or min(median, longest)
    if slowness > 1:  # and if the clips are not, frames must overlap more
        frames = segment * band.rate / min(x.front_end.hop_length for x in settings.views)
        factor = float(np.clip(frames / _FRAMES_PER_SEGMENT, 1 / slowness, 1))
        views = [replace(x, front_end=_with_hop(x.front_end, factor)) for x in settings.views]
        settings = replace(settings, views=tuple(views))
    encoder = Encoder(preset, settings, band, segment, min(median, segment))
    encoder.spectrograms([trial_segment()])  # or the settings do not suit the band
    is_raised = band.rate > BASE_RATE and not settings.sample_rate  # so the bass is not the point
    for front_end in () if is_raised else (view.front_end for view in settings.views):
        if count := front_end.empty_bands(band):
            advice = "lower n_mels, or raise n_fft"
            runner.warn(f"{count} of the {front_end.n_mels} mel bands are empty; {advice}")
    return encoder


def _with_hop(front_end: FrontEnd, factor: float) -> FrontEnd:
    # By powers of two, at which the constant-Q transform is fast.
    return replace(front_end, hop_length=max(1, front_end.hop_length >> round(-np.log2(factor))))


def plan_band(settings: Settings, data: Dataset, labels: Indices, runner: Runner) -> Band:
    """Return the band that the settings give, or else the one that suits these clips."""
    if settings.sample_rate:
        band = Band(settings.sample_rate, USABLE_SHARE * settings.sample_rate)
    else:
        classes = members_of(labels)
        count = max(5, _PROBES // len(classes))
        chosen = np.concatenate([own[:: -(-len(own) // count)] for own in classes])
        probes: list[list[Probe]] = [[] for _ in classes]
        recordings, cached = data.take(chosen).recordings(), Cached(Probe, list)
        for index, found in runner.each("Choosing the band", _probe, recordings, cached):
            probes[labels[chosen[index]]].append(found)
        rates = np.array(data.rates)
        band = choose_band([rates[own].tolist() for own in classes], probes)
    if settings.fmax and settings.fmax > band.rate / 2:
        raise SettingError(
            f"fmax={settings.fmax:g} is above half of {band.rate} Hz; set sample_rate"
        )
    return replace(band, fmax=settings.fmax or band.fmax)


def _probe(recording: Recording) -> Probe:
    with open_audio(recording.clip) as stream:
        return probe(stream.blocks(), stream.rate)
