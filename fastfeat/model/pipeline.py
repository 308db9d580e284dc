"""A fitted path from clips to rows of features, and the tasks that run it on one clip."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib import import_module
from itertools import chain, compress, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.band import Band
from fastfeat.audio.front_end import Spectrogram
from fastfeat.audio.listener import MIN_SECONDS, Effort, Heard, Listener, Recording
from fastfeat.audio.reading import MAX_RATE, MIN_RATE, Clip
from fastfeat.audio.segments import QUIETEST, Sound, Span, equal_spans, is_faint, sliding_spans
from fastfeat.model.patch_features import PatchFeatures
from fastfeat.model.scorers import Matrix
from fastfeat.model.settings import MAX_SEGMENT_SECONDS, Settings, checked, storable
from fastfeat.parallel.cache import Memo, digest
from fastfeat.parallel.threads import map_in_threads
from fastfeat.storage import State

RowValues = Callable[[Matrix], NDArray[Any]]

_BATCH_SAMPLES = 700_000  # in one call, so that less of the time is spent holding the GIL


class _Stretch(NamedTuple):
    times: tuple[float, float]
    decibels: int  # over the whole stretch, gaps included
    is_instant: bool
    mean: NDArray[np.float64] | None


class Features(Protocol):
    def rows(self, view: int, spectrograms: Sequence[Spectrogram]) -> list[Matrix]: ...

    def parts(self) -> list[Any]: ...

    def to_state(self) -> State: ...


def features_class(settings: Settings) -> Any:
    """Return the kind of features that the settings name. Only networks bring in Numba."""
    if settings["features"] == "patches":
        return PatchFeatures
    return import_module("fastfeat.model.network_features").NetworkFeatures


def hear(listener: Listener, settings: Settings, clip: Clip, effort: Effort, memo: Memo) -> State:
    """Return the fields of a training clip's `Heard`, from memory if they are there."""
    key = (listener.band, listener.segment_seconds)
    return vars(memo.get(key, partial(listener.hear, clip, effort, settings)))


@dataclass(frozen=True)
class Pipeline:
    """Settings, and the listener and features that were fitted with them."""

    settings: Settings
    listener: Listener
    features: Features

    def describe(self, clip: Clip, effort: Effort, memo: Memo) -> State:
        """Return a clip's weighted rows for training; the first `n_original` are not augmented."""
        heard = Heard(**hear(self.listener, self.settings, clip, effort, memo))
        parts = self._rows(heard.spectrograms)
        counts = [len(part) for part in parts]
        return {
            "rows": np.concatenate(parts),
            "weights": np.repeat(np.divide(heard.lengths, counts), counts),
            "n_original": sum(counts[: heard.n_original]),
            "is_whole": heard.is_whole,
            "fingerprint": heard.fingerprint,
            "notes": heard.notes,
        }

    def summarise(self, values: RowValues, clip: Clip, effort: Effort) -> State:
        """Return the mean of `values` over all of a clip's rows, weighted by sounding length."""
        recording = Recording(clip, effort)
        sounds = self.listener.sounds(recording.blocks(self.listener.band.rate))
        mean = self._mean(values, sounds, effort.n_threads)
        if mean is None:
            raise recording.silence_error()
        notes = self.listener.cautions(recording)
        return {"mean": mean, "fingerprint": recording.fingerprint, "notes": notes}

    def timeline(
        self, values: RowValues, seconds: float, hop: float | None, clip: Clip, effort: Effort
    ) -> State:
        """Return the times of a clip's stretches, and `summarise`'s mean for those with sound."""
        recording, rate = Recording(clip, effort), self.listener.band.rate
        blocks, length = recording.blocks(rate), round(seconds * rate)
        if hop is None:
            spans = equal_spans(blocks, length)
        else:
            spans = sliding_spans(blocks, length, round(hop * rate))

        def summarise(span: Span) -> _Stretch:
            effort.check()
            sounds = list(self.listener.sounds([span.samples]))
            decibels = max((sound.decibels for sound in sounds), default=QUIETEST)
            sounding = sum(len(sound.samples) for sound in sounds)
            return _Stretch(
                (span.start / rate, (span.start + len(span.samples)) / rate),
                decibels + round(10 * np.log10(sounding / len(span.samples)))
                if sounds
                else decibels,
                sounding < MIN_SECONDS * rate,
                self._mean(values, sounds, 1),
            )

        stretches = list(map_in_threads(summarise, spans, effort.n_threads))
        loudest = max(stretch.decibels for stretch in stretches)
        if loudest == QUIETEST:
            raise recording.silence_error()
        # A quiet stretch may be the background, but a faint instant is only a codec's ringing.
        has_sound = [not (one.is_instant and is_faint(one.decibels, loudest)) for one in stretches]
        return {
            "times": np.array([stretch.times for stretch in stretches]),
            "has_sound": np.array(has_sound),
            "means": np.array([stretch.mean for stretch in compress(stretches, has_sound)]),
            "notes": self.listener.cautions(recording),
        }

    def _mean(
        self, values: RowValues, sounds: Iterable[Sound], n_threads: int
    ) -> NDArray[np.float64] | None:
        def means(batch: list[Sound]) -> list[tuple[Sound, NDArray[np.float64]]]:
            parts = self._rows([self.listener.spectrograms(sound) for sound in batch])
            found = [values(rows).mean(axis=0, dtype=np.float64) for rows in parts]
            return list(zip(batch, found, strict=True))

        # Which segments are faint is known only at the end, so keep a sum for each level.
        sums: dict[int, Any] = {}
        lengths: dict[int, int] = {}
        for sound, mean in chain.from_iterable(
            map_in_threads(means, self._batches(sounds), n_threads)
        ):
            sums[sound.decibels] = sums.get(sound.decibels, 0) + len(sound.samples) * mean
            lengths[sound.decibels] = lengths.get(sound.decibels, 0) + len(sound.samples)
        levels = [level for level in sorted(sums) if not is_faint(level, max(sums))]
        if not levels:
            return None
        return np.sum([sums[level] for level in levels], 0) / sum(map(lengths.__getitem__, levels))

    def _batches(self, sounds: Iterable[Sound]) -> Iterator[list[Sound]]:
        size = max(1, round(_BATCH_SAMPLES / self.listener.segment_length))
        remaining = iter(sounds)
        return iter(lambda: list(islice(remaining, size)), [])

    def _rows(self, segments: list[list[Spectrogram]]) -> list[Matrix]:
        """Return each segment's rows, with the views side by side."""
        views = [self.features.rows(*view) for view in enumerate(zip(*segments, strict=True))]
        joined = []
        for parts in zip(*views, strict=True):
            n_windows = min(map(len, parts))  # views round a window's length differently
            joined.append(np.hstack([part[:n_windows] for part in parts]))
        return joined

    @cached_property
    def n_features(self) -> int:
        """The length of a row, found by running the whole path on a moment of noise."""
        return self._rows([self.listener.trial_spectrograms()])[0].shape[1]

    def with_settings(self, settings: Settings) -> Pipeline:
        """Return the same fitted features under settings that `for_head` allowed."""
        state, band = self.features.to_state(), self.listener.band
        features = features_class(settings).from_state(state, settings, band)
        return Pipeline(settings, self.listener, features)

    def key(self, *more: Any) -> str:
        """Return a hash of everything that a task's result depends on, the clip aside."""
        return digest(self.to_state(), *more)

    def to_state(self) -> State:
        return {
            "settings": storable(self.settings),
            "band": asdict(self.listener.band),
            "segment_seconds": self.listener.segment_seconds,
            "typical_seconds": self.listener.typical_seconds,
            "features": self.features.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Pipeline:
        settings = checked(state["settings"])
        band = Band(int(state["band"]["rate"]), float(state["band"]["fmax"]))
        segment, typical = float(state["segment_seconds"]), float(state["typical_seconds"])
        if not (MIN_RATE <= band.rate <= MAX_RATE and 0 < band.fmax <= band.rate / 2):
            raise ValueError("its band is out of range")
        if not MIN_SECONDS <= typical <= segment <= MAX_SEGMENT_SECONDS:
            raise ValueError("its segment length is out of range")
        listener = Listener(band, segment, typical, settings["views"])
        features = features_class(settings).from_state(state["features"], settings, band)
        pipeline = cls(settings, listener, features)
        if not pipeline.n_features:  # this also shows that the parts fit together
            raise ValueError("it has no features")
        return pipeline
