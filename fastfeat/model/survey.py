"""Look over a training set before the slow work, and choose its band and segment length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.band import (
    BASE_RATE,
    USABLE_SHARE,
    Band,
    energy_frequencies,
    needed_rate,
    shared_rate,
)
from fastfeat.audio.listener import MIN_SECONDS, Effort, Listener, Recording
from fastfeat.audio.reading import Clip, open_audio
from fastfeat.errors import SettingError
from fastfeat.model.corpus import Corpus, Indices
from fastfeat.model.settings import Settings
from fastfeat.parallel.runner import Runner
from fastfeat.storage import State

_PROBES_PER_CLASS = 9


@dataclass(frozen=True)
class Survey:
    """The clips that open, with the rate and the length that each one claims."""

    corpus: Corpus
    rates: NDArray[Any]
    seconds: NDArray[Any]

    @classmethod
    def of(cls, corpus: Corpus, runner: Runner) -> Survey:
        """Open every clip, and leave out or raise for those that do not."""
        headers = dict(runner.each("Checking files", _header, corpus.clips))
        rates = np.array([header["rate"] for header in headers.values()])
        seconds = np.array([header["seconds"] for header in headers.values()])
        return cls(corpus.take(list(headers)), rates, seconds)

    def take(self, indices: Indices) -> Survey:
        """Return the survey of some of the clips."""
        return Survey(self.corpus.take(indices), self.rates[indices], self.seconds[indices])

    def listener(self, settings: Settings, runner: Runner) -> Listener:
        """Return the listener for these clips, where the settings leave a choice."""
        # Rounded, so that clips of nearly one length give the same segments in every fold.
        median = max(MIN_SECONDS, float(f"{np.median(self.seconds):.2g}"))
        segment = settings["segment_seconds"] or min(median, settings["max_segment_seconds"])
        band = self._band(settings, runner)
        listener = Listener(band, segment, min(median, segment), settings["views"])
        listener.trial_spectrograms()
        return listener

    def _band(self, settings: Settings, runner: Runner) -> Band:
        classes = self.corpus.by_class()
        limit = shared_rate([self.rates[members].tolist() for members in classes])
        rate = settings["sample_rate"] or BASE_RATE
        if limit > BASE_RATE and not settings["sample_rate"]:
            probes = np.concatenate([m[:: -(-len(m) // _PROBES_PER_CLASS)] for m in classes])
            clips = [self.corpus.clips[index] for index in probes]
            energy: list[list[tuple[float, float]]] = [[] for _ in classes]
            for index, found in runner.each("Choosing the band", _energy, clips):
                energy[self.corpus.labels[probes[index]]].append(found["frequencies"])
            rate = needed_rate(energy, limit)
        fmax = settings["fmax"] or USABLE_SHARE * (settings["sample_rate"] or min(rate, limit))
        if fmax > rate / 2:
            raise SettingError(f"fmax={fmax} is above half of {rate} Hz; set sample_rate too")
        return Band(rate, float(fmax))


def identify(clip: Clip, effort: Effort) -> State:
    """Return a clip's fingerprint, or raise if it is silent."""
    recording = Recording(clip, effort)
    recording.check_sound()
    return {"fingerprint": recording.fingerprint}


def _header(clip: Clip, effort: Effort) -> State:
    with open_audio(clip) as stream:
        seconds = stream.seconds or sum(map(len, stream.blocks(None))) / stream.rate
        return {"rate": stream.rate, "seconds": seconds}


def _energy(clip: Clip, effort: Effort) -> State:
    return {"frequencies": energy_frequencies(clip)}
