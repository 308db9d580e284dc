"""Cross-validate variants of Wülfing and Riedmiller's system, encoding as seldom as possible."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import confusion_matrix

from bench.experiments import Experiment, settings_key
from fastfeat.audio.band import Band
from fastfeat.audio.front_end import Spectrogram
from fastfeat.data.folds import grouped_folds, linked_groups
from fastfeat.model.classes import ClassTargets
from fastfeat.model.encoder import Encoder
from fastfeat.model.examples import (
    Example,
    HeldOut,
    TrainingRecording,
    plan_recordings,
    training_versions,
)
from fastfeat.model.other_heads import fit_estimator
from fastfeat.model.patch_views import draw_share, learn_atoms
from fastfeat.model.settings import Settings, resolve
from fastfeat.model.survey import plan_encoder
from fastfeat.model.view_learning import CLIPS_TO_SAMPLE
from fastfeat.parallel.cache import digest
from fastfeat.parallel.runner import Runner
from fastfeat.parallel.threads import map_in_threads
from fastfeat.patches.plain import PlainEncoder

Trial = dict[str, Any]  # overrides of the preset `wuelfing`

_WHOLE_BAND = {"fmax": 11_025}  # all 512 bins, as in the paper


class _Song(NamedTuple):
    spectrogram: Spectrogram
    fingerprint: int


class Trials:
    """Runs trials on some splits of the data, in random folds or in folds by group."""

    def __init__(
        self, experiment: Experiment, splits: list[str], n_folds: int, by_group: bool
    ) -> None:
        self.experiment, self.n_folds, self.by_group = experiment, n_folds, by_group
        self.protocol = {"splits": splits, "folds": n_folds, "by_group": by_group}
        self.runner = Runner(on_error="skip")
        self.data = experiment.data.select(splits).opened(self.runner)
        self.targets = ClassTargets.of(self.data.labels)
        self._loaded: tuple[str, Band, dict[int, _Song]] | None = None

    def results(self, trial: Trial, repeats: int) -> list[dict[str, Any]]:
        """Return the finished runs of a trial."""
        return [self.experiment.result(self._run(trial, seed)) for seed in range(repeats)]

    def run(self, trials: Sequence[Trial], repeats: int) -> None:
        """Make the runs that are missing. Those with one dictionary share one pass of encoding."""
        families: dict[tuple[str, str, int], list[Trial]] = defaultdict(list)
        for trial in {digest(trial): trial for trial in trials}.values():
            view = _settings(trial).views[0].to_json()
            shared = digest({**view, "grid": None})
            for seed in range(repeats):
                families[_front_end_key(_settings(trial)), shared, seed].append(trial)
        for (_, _, seed), family in sorted(families.items()):
            if all(self.experiment.has(self._run(trial, seed)) for trial in family):
                continue
            for trial, rows in zip(family, self._encode(family, seed), strict=True):
                self.experiment.result(
                    self._run(trial, seed), partial(self._score, trial, rows, seed)
                )

    def learn(self, trial: Trial, seed: int) -> PlainEncoder:
        """Return a trial's patch encoder, learned without labels."""
        settings = _settings(trial)
        encoder, songs = settings.views[0].encoder, list(self._songs(settings)[1].values())
        chosen = np.random.default_rng(seed).permutation(len(songs))[:CLIPS_TO_SAMPLE]
        patches = [
            draw_share(encoder, [spectrogram], len(chosen), seed + fingerprint)
            for spectrogram, fingerprint in (songs[index] for index in chosen)
        ]
        return learn_atoms(encoder, np.concatenate(patches), seed, self.runner.n_threads)

    def _run(self, trial: Trial, seed: int) -> dict[str, Any]:
        key = settings_key("wuelfing", {**_WHOLE_BAND, **trial})
        return {**trial, **self.protocol, "seed": seed, "settings": key}

    def _songs(self, settings: Settings) -> tuple[Band, dict[int, _Song]]:
        if not self._loaded or self._loaded[0] != _front_end_key(settings):
            self._loaded = None  # one front end at a time: each takes 2.6 MB a clip
            encoder = plan_encoder("wuelfing", settings, self.data, self.targets.codes, self.runner)
            recordings = plan_recordings(encoder, self.data, self.targets.codes)
            songs = dict(self.runner.each("", partial(_song, encoder), recordings))
            self._loaded = _front_end_key(settings), encoder.band, songs
        return self._loaded[1:]

    def _encode(self, family: list[Trial], seed: int) -> Iterator[Sequence[np.ndarray]]:
        """Pool on the finest grid and the shortest hop, and average that into each trial's."""
        every = [_settings(trial) for trial in family]
        band, songs = self._songs(every[0])
        pools = [settings.views[0].encoder.grid[0] for settings in every]
        encoder = self.learn({**family[0], "grid": [math.lcm(*pools), 1]}, seed)
        encoder.n_jobs = 1  # the threads go to clips
        row_step, column_step = np.broadcast_to(encoder.stride, 2)
        rate = every[0].views[0].front_end.frame_rate(band) / column_step
        windows = [rate * settings.window_seconds for settings in every]
        hops = [w * (1 - s.window_overlap) for w, s in zip(windows, every, strict=True)]
        unit = max(1, round(min(hops)))

        def encode(song: _Song) -> list[np.ndarray]:
            sample, n_cells = song.spectrogram, encoder.grid[0]
            n_rows = (len(sample) - encoder.patch_shape[0]) // row_step + 1
            heights = np.bincount(np.arange(n_rows) * n_cells // n_rows).astype(np.float32)
            fine = encoder.transform_windows(sample, unit, unit)
            fine = fine.reshape(len(fine), n_cells, -1)
            return [
                _coarsened(fine, heights, n_pools, round(window / unit), round(hop / unit))
                for n_pools, window, hop in zip(pools, windows, hops, strict=True)
            ]

        return zip(*map_in_threads(encode, songs.values(), self.runner.n_threads), strict=True)

    def _score(self, trial: Trial, rows: Sequence[np.ndarray], seed: int) -> dict[str, Any]:
        settings = _settings(trial)
        songs = self._songs(settings)[1]
        targets = self.targets.take(list(songs))
        relations = [self.data.take(songs).groups] if self.by_group else []
        groups = linked_groups([song.fingerprint for song in songs.values()], *relations)
        labels, examples = targets.codes, list(map(_example, rows))
        predicted, accuracies = np.empty_like(labels), []
        for kept, held in grouped_folds(labels, groups, self.n_folds, seed):
            side = [replace(examples[index], clip=place) for place, index in enumerate(kept)]
            scorer = fit_estimator(side, targets.take(kept), settings, seed, self.runner.n_threads)
            for index in held:
                pooled = HeldOut.of(examples[index], scorer(rows[index]), settings.vote)
                predicted[index] = pooled.scores.argmax()
            accuracies.append(round(np.mean(predicted[held] == labels[held]), 4))
        return {
            "accuracy": round(np.mean(predicted == labels), 4),
            "folds": accuracies,
            "confusion": confusion_matrix(labels, predicted).tolist(),
        }


def _settings(trial: Trial) -> Settings:
    return resolve("wuelfing", {**_WHOLE_BAND, **trial})


def _front_end_key(settings: Settings) -> str:
    return str(settings.views[0].front_end.in_use())


def _song(encoder: Encoder, recording: TrainingRecording) -> _Song:
    segment = training_versions(encoder, recording)[0][0].segment  # a clip of 30 s has just one
    return _Song(encoder.spectrograms([segment])[0][0], recording.fingerprint)


def _example(rows: np.ndarray) -> Example:
    zeros = np.zeros(len(rows), np.intp)
    return Example(rows, np.full(len(rows), 1 / len(rows)), zeros, zeros, fingerprint=0)


def _coarsened(
    fine: np.ndarray, heights: np.ndarray, n_pools: int, window: int, hop: int
) -> np.ndarray:
    shares = heights.reshape(n_pools, -1)
    shares = shares / shares.sum(axis=1, keepdims=True)
    pooled = np.einsum("tpca,pc->tpa", fine.reshape(len(fine), *shares.shape, -1), shares)
    pooled = pooled.reshape(len(fine), -1)
    starts = range(0, max(0, len(fine) - window) + 1, hop)
    return np.stack([pooled[start : start + window].mean(axis=0) for start in starts])
