"""The one path from audio to features: blocks of samples, segments, and timed rows.

Training, prediction, embedding and the timeline are each a reduction of `Encoder.rows`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from fastfeat import checks
from fastfeat.audio.band import USABLE_SHARE, Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.front_end import Spectrogram, view_spectrograms
from fastfeat.audio.reading import MAX_RATE, MIN_RATE, MIN_SECONDS
from fastfeat.audio.recording import Recording
from fastfeat.audio.salience import EVENT_SHARE
from fastfeat.audio.segments import Segment, equal_spans, find_sound
from fastfeat.errors import SettingError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.network_views import NetworkView
from fastfeat.model.patch_views import PatchView
from fastfeat.model.settings import ENCODERS, SEGMENT_SECONDS, Settings
from fastfeat.parallel.threads import map_in_threads
from fastfeat.storage import State

_VIEWS = {"patches": PatchView, "networks": NetworkView}
_BATCH_SAMPLES = 700_000  # in one call, so that less of the time is spent holding the GIL
_FAR_SHORTER = 0.25
_FAR_NARROWER = 0.6


class Row(NamedTuple):
    """A segment, with its times and level, and its features: (windows, n_features)."""

    segment: Segment
    features: Floats


@dataclass(frozen=True)
class Encoder:
    """What a model listens to, and the fitted views that turn it into features."""

    preset: str
    settings: Settings
    band: Band
    segment_seconds: float
    typical_seconds: float  # of a training clip, up to a segment
    views: Sequence[PatchView | NetworkView] = ()  # none until they are learned
    event_share: float | None = EVENT_SHARE  # see `salience`

    def segments(self, blocks: Iterable[Samples]) -> Iterator[Segment]:
        """Cut samples at the band's rate into segments, and yield those that have sound."""
        spans = equal_spans(blocks, round(self.segment_seconds * self.band.rate))
        return filter(None, (find_sound(span, self.band.rate) for span in spans))

    def rows(self, segments: Iterable[Segment], n_threads: int = 1) -> Iterator[Row]:
        """Encode segments as they arrive, a few at a time."""
        size = max(1, round(_BATCH_SAMPLES / (self.segment_seconds * self.band.rate)))
        remaining = iter(segments)
        batches = iter(lambda: list(islice(remaining, size)), [])
        return chain.from_iterable(map_in_threads(self._encode, batches, n_threads))

    def spectrograms(self, segments: Iterable[Segment]) -> list[Sequence[Spectrogram]]:
        """Return for each view the spectrogram of each segment."""
        front_ends = [view.front_end for view in self.settings.views]
        try:
            each = [view_spectrograms(x.samples, self.band, front_ends, x.tempo) for x in segments]
        except ValueError as error:
            raise SettingError(f"in a band up to {self.band.fmax:,.0f} Hz, {error}") from error
        return list(zip(*each, strict=True))

    def _encode(self, segments: list[Segment]) -> list[Row]:
        pairs = zip(self.views, self.spectrograms(segments), strict=True)
        by_view = [view.rows(samples, self.settings, self.band) for view, samples in pairs]
        return list(map(Row, segments, map(self._side_by_side, zip(*by_view, strict=True))))

    def _side_by_side(self, parts: Sequence[Floats]) -> Floats:
        count = min(map(len, parts))
        if len(set(map(type, self.views))) > 1:  # each kind has windows of its own length
            parts = [np.stack([x.mean(0) for x in np.array_split(part, count)]) for part in parts]
        return np.hstack([part[:count] for part in parts])  # views round a length differently

    @cached_property
    def n_features(self) -> int:
        """The length of a row, found by running the whole path on a moment of noise."""
        return self._encode([trial_segment()])[0].features.shape[1]

    def cautions(self, recording: Recording) -> Iterator[str]:
        """Yield the reasons to trust a result for this recording less than usual."""
        if recording.seconds < _FAR_SHORTER * self.typical_seconds:
            yield (
                f"at {recording.seconds:.2g} s it is far shorter than the model's "
                f"{self.typical_seconds:.3g} s segments, so the result is less reliable"
            )
        yield from self.narrowness(recording)

    def narrowness(self, recording: Recording) -> Iterator[str]:
        """Yield a caution if the recording's rate cannot hold much of the band."""
        if USABLE_SHARE * recording.own_rate < _FAR_NARROWER * self.band.fmax:
            yield (
                f"it holds nothing above {recording.own_rate / 2:,.0f} Hz, a far narrower band "
                f"than the model's {self.band.fmax:,.0f} Hz, so the result is less reliable"
            )

    def key(self) -> list[Any]:
        """Return all that the rows of a recording depend on, and nothing else."""
        settings = self.settings
        pooling = settings.window_seconds, settings.window_overlap, settings.cell_blend
        front_ends = [view.front_end.in_use() for view in settings.views]
        return [asdict(self.band), self.segment_seconds, front_ends, pooling, self.view_states()]

    def parts(self) -> list[Any]:
        """Return the fitted dictionaries and networks."""
        return [encoder for view in self.views for encoder in view.encoders]

    def view_states(self) -> list[list[State]]:
        """Return the states of each view's fitted encoders."""
        return [[encoder.to_state() for encoder in view.encoders] for view in self.views]

    def to_state(self) -> State:
        saved = {"settings": self.settings.to_json(), "band": asdict(self.band)}
        lengths = {"segment_seconds": self.segment_seconds, "typical_seconds": self.typical_seconds}
        learned = {"views": self.view_states(), "event_share": self.event_share}
        return {"preset": self.preset, **saved, **lengths, **learned}

    @classmethod
    def from_state(cls, state: State) -> Encoder:
        settings = Settings.from_json(state["settings"])
        rate = checks.whole("its rate", state["band"]["rate"], MIN_RATE, MAX_RATE)
        band = Band(rate, checks.number("its fmax", state["band"]["fmax"], 10, rate / 2))
        segment = checks.number("its segment", state["segment_seconds"], *SEGMENT_SECONDS)
        typical = checks.number("its clips' length", state["typical_seconds"], MIN_SECONDS, segment)
        views = fitted_views(settings, state["views"])
        share = state["event_share"]
        share = None if share is None else checks.number("its event_share", share, 0, 0.99)
        encoder = cls(str(state["preset"]), settings, band, segment, typical, views, share)
        checks.whole("its number of features", encoder.n_features)  # so the parts fit together
        return encoder


def trial_segment() -> Segment:
    """Return a moment of noise."""
    return Segment(0, 0, 0, np.random.default_rng(0).standard_normal(1024, np.float32))


def fitted_views(settings: Settings, states: list[list[State]]) -> list[PatchView | NetworkView]:
    """Return the views whose encoders have these states."""
    views = []
    for view, own in zip(settings.views, states, strict=True):
        encoders = [ENCODERS[view.features].from_state(state) for state in own]
        for encoder in encoders:
            encoder.n_jobs = 1  # the threads go to clips and segments
        views.append(_VIEWS[view.features](view.front_end, encoders))
    return views
