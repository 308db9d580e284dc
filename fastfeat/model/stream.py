"""The examples of a training set, one after the other, each marked with how it is held out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from fastfeat.audio import salience
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.reading import Clip
from fastfeat.audio.recording import Recording
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import balanced_order, tuning_folds, tuning_units
from fastfeat.errors import DataError
from fastfeat.model.encoder import Encoder
from fastfeat.model.examples import CLIP_SECONDS, Example, make_example, plan_recordings
from fastfeat.model.familiarity import SAMPLE_ROWS, sampled
from fastfeat.model.scorers import signed_roots
from fastfeat.model.settings import Settings
from fastfeat.model.tasks import ClipTargets
from fastfeat.parallel.runner import Cached, Runner

_FOLDS = 5
_LARGEST_FOLD = 4000  # clips
_FEW_CLIPS = 10
_NOISE_SAMPLES, _NOISE_FILES = 2**23, 200


@dataclass(frozen=True)
class HoldOut:
    """Each clip's unit and fold, and an order of the clips in which the classes take turns."""

    units: Indices
    folds: Indices
    order: Indices
    withholds: bool  # fold 0 from the networks, since only unseen clips can calibrate them

    @classmethod
    def of(cls, data: Dataset, labels: Indices, settings: Settings, seed: int) -> HoldOut:
        units, withholds = tuning_units(data, labels), settings.has_networks and settings.withheld
        n_folds = round(1 / withholds) if withholds else max(_FOLDS, len(data) // _LARGEST_FOLD)
        folds = tuning_folds(labels, units, n_folds, seed)
        folds = np.where(folds == 0, 0, -1) if withholds else folds
        return cls(units, folds, balanced_order(labels, seed), bool(withholds))

    @property
    def shown(self) -> Indices:
        """The clips that the views may learn from."""
        return self.order[self.folds[self.order] != 0] if self.withholds else self.order


class ExampleStream:
    """Encodes the clips as it is read, with fold 0 last. What it keeps does not hold their rows."""

    def __init__(
        self,
        encoder: Encoder,
        data: Dataset,
        targets: ClipTargets,
        hold_out: HoldOut,
        site: Samples | None,
        runner: Runner,
    ) -> None:
        self._encoder, self._data, self._targets = encoder, data, targets
        self._hold_out, self._site, self._runner = hold_out, site, runner
        self._facts: dict[int, tuple[float, bool]] = {}
        self.first_with: dict[int, int] = {}  # the clip of each fingerprint
        self.sample: list[Example] = []  # a few rows of clips from all over the set

    def __iter__(self) -> Iterator[Example]:
        labels, last = self._targets.codes, []
        sizes = np.bincount(labels)[labels]
        seconds = min(float(np.median(self._data.seconds)), CLIP_SECONDS)
        typical = max(1, seconds / self._encoder.segment_seconds)
        step = math.ceil(4 * len(labels) / SAMPLE_ROWS)
        for number, clip in enumerate(self._clips()):
            is_few = sizes[clip.clip] < _FEW_CLIPS and not self._hold_out.withholds
            parts = _stretches(clip, sizes[clip.clip], typical) if is_few else [clip]
            if is_few or number % step == 0:
                n_rows = max(4, SAMPLE_ROWS // (len(labels) * len(parts)))
                self.sample += [_sample_of(part, n_rows) for part in parts]
            last += [part for part in parts if part.fold == 0 != clip.fold]
            yield from (part for part in parts if not part.fold == 0 != clip.fold)
        self._targets.take(self.used())  # or a class has turned out to be silent
        yield from last

    def used(self) -> Indices:
        """Return the clips that had sound."""
        return np.array(list(self._facts), np.intp)

    def event_share(self) -> float:
        """Return the share that short events should get in prediction."""
        steady, has_events = map(np.array, zip(*self._facts.values(), strict=True))
        return salience.event_share(steady, has_events, self._targets.codes[self.used()])

    def _clips(self) -> Iterator[Example]:
        encoder, (units, folds, order, _) = self._encoder, vars(self._hold_out).values()
        order = order[np.argsort(folds[order] == 0, kind="stable")]
        recordings = plan_recordings(encoder, self._data, self._targets.codes)
        task, inputs = partial(make_example, encoder, self._site), [recordings[i] for i in order]
        key = [asdict(encoder.settings.augmentation), self._site]
        cached, labels = Cached(Example, lambda: [encoder.key(), key]), self._data.labels
        for index, example in self._runner.each("Encoding", task, inputs, cached):
            clip = int(order[index])
            self._facts[clip] = example.steady_share, example.has_events
            first = self.first_with.setdefault(example.fingerprint, clip)
            if self._data.task == "classes" and labels[first] != labels[clip]:
                names = " and ".join(recordings[i].name for i in sorted([first, clip]))
                self._runner.warn(f"{names} hold the same audio under two labels", "two labels")
            if encoder.settings.square_roots:
                example = replace(example, features=signed_roots(example.features))
            yield replace(example, clip=clip, unit=int(units[clip]), fold=int(folds[clip]))


def site_noise(encoder: Encoder, clips: Sequence[Clip], runner: Runner) -> Samples | None:
    """Return stretches from all over the user's recordings of noise, at one level, joined."""
    if not clips:
        return None
    recordings = Dataset.of(clips[:: math.ceil(len(clips) / _NOISE_FILES)]).recordings()
    task = partial(_noise_of, encoder, _NOISE_SAMPLES // len(recordings))
    parts = [part for _, part in runner.each("Reading the noise", task, recordings)]
    if not parts:
        raise DataError("none of the recordings of noise can be used")
    return np.concatenate(parts)


def _noise_of(encoder: Encoder, n_samples: int, recording: Recording) -> Samples:
    limit = math.ceil(n_samples / (encoder.segment_seconds * encoder.band.rate))
    found = salience.chosen(lambda: encoder.segments(recording.blocks(encoder.band.rate)), limit)[0]
    if not found:
        raise recording.silence_error()
    return np.concatenate([segment.samples for segment, _ in found])[:n_samples]


def _stretches(clip: Example, class_size: int, typical: float) -> list[Example]:
    """Cut up a clip of a class that has few, so that there is enough to tune on.

    The stretches of a class's only clip are held out a fifth at a time.
    """
    wanted = max(_FEW_CLIPS / class_size, (clip.origins.max() + 1) / typical)
    parts = clip.stretches(math.ceil(wanted))
    if clip.fold >= 0 or len(parts) == 1:
        return parts
    folds = [index * _FOLDS // len(parts) for index in range(len(parts))]
    units = [-1 - _FOLDS * clip.clip - fold for fold in folds]
    triples = zip(parts, folds, units, strict=True)
    return [replace(part, fold=fold, unit=unit, fingerprint=unit) for part, fold, unit in triples]


def _sample_of(example: Example, n_rows: int) -> Example:
    rows = np.unique(np.linspace(0, len(example.weights) - 1, n_rows).astype(np.intp))
    return replace(example.take(rows), features=sampled(example.features)[rows])
