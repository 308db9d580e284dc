"""Cross-validate variants of Wülfing and Riedmiller's system, encoding as seldom as possible."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from fastfeat.audio.listener import Heard, Listener
from fastfeat.model.calibration import head_fitter
from fastfeat.model.corpus import Corpus
from fastfeat.model.patch_features import PatchFeatures
from sklearn.metrics import confusion_matrix

from bench.experiments import Experiment
from fastfeat.audio.front_end import frame_rate, front_end_defaults
from fastfeat.data.folds import grouped_folds, linked_groups
from fastfeat.model.settings import Settings, resolve
from fastfeat.model.survey import Survey
from fastfeat.model.training import CLIPS_TO_SAMPLE
from fastfeat.parallel.cache import digest
from fastfeat.parallel.runner import Runner
from fastfeat.parallel.threads import map_in_threads

Trial = dict[str, Any]  # overrides of the preset `wuelfing`

_WHOLE_BAND = {"fmax": 11_025}  # all 512 bins, as in the paper


class Trials:
    """Runs trials on some splits of the data, in random folds or in folds by group."""

    def __init__(
        self, experiment: Experiment, splits: list[str], n_folds: int, by_group: bool
    ) -> None:
        self.experiment, self.n_folds, self.by_group = experiment, n_folds, by_group
        self.protocol = {"splits": splits, "folds": n_folds, "by_group": by_group}
        self.runner = Runner(on_error="skip")
        self.survey = Survey.of(Corpus.of(experiment.data.select(splits)), self.runner)
        self._heard: tuple[str, Listener, dict[int, Heard]] | None = None

    def results(self, trial: Trial, repeats: int) -> list[dict[str, Any]]:
        """Return the finished runs of a trial."""
        return [self.experiment.result(self._run(trial, seed)) for seed in range(repeats)]

    def run(self, trials: Sequence[Trial], repeats: int) -> None:
        """Make the runs that are missing. Those with one dictionary share one pass of encoding."""
        families: dict[tuple[str, str, int], list[Trial]] = defaultdict(list)
        for trial in {digest(trial): trial for trial in trials}.values():
            view = _settings(trial)["views"][0]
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

    def learn(self, trial: Trial, seed: int) -> Any:
        """Return a trial's PatchEncoder, learned without labels."""
        settings = _settings(trial)
        listener, heard = self._listen(settings)
        clips = list(heard.values())
        chosen = np.random.default_rng(seed).permutation(len(clips))[:CLIPS_TO_SAMPLE]
        sample = [clips[index] for index in chosen]
        features = PatchFeatures.fit(
            sample, len(sample), settings, listener.band, self.runner, seed
        )
        return features.encoders[0]

    def _run(self, trial: Trial, seed: int) -> dict[str, Any]:
        return {**trial, **self.protocol, "seed": seed, "settings": digest(_settings(trial))[:8]}

    def _listen(self, settings: Settings) -> tuple[Listener, dict[int, Heard]]:
        if not self._heard or self._heard[0] != _front_end_key(settings):
            self._heard = None  # one front end at a time: each takes 2.6 MB a clip
            listener = self.survey.listener(settings, self.runner)
            found = self.runner.each(
                "",
                lambda clip, effort: vars(listener.hear(clip, effort, settings)),
                self.survey.corpus.clips,
            )
            self._heard = _front_end_key(settings), listener, {i: Heard(**s) for i, s in found}
        return self._heard[1:]

    def _encode(self, family: list[Trial], seed: int) -> Iterator[Sequence[np.ndarray]]:
        """Pool on the finest grid and the shortest hop, and average that into each trial's."""
        every = [_settings(trial) for trial in family]
        listener, heard = self._listen(every[0])
        pools = [settings["views"][0]["grid"][0] for settings in every]
        encoder = self.learn(family[0], seed).set_params(grid=(math.lcm(*pools), 1))
        row_step, column_step = np.broadcast_to(encoder.stride, 2)
        rate = frame_rate(every[0]["views"][0], listener.band) / column_step
        windows = [rate * settings["window_seconds"] for settings in every]
        hops = [w * (1 - s["window_overlap"]) for w, s in zip(windows, every, strict=True)]
        unit = max(1, round(min(hops)))

        def encode(clip: Heard) -> list[np.ndarray]:
            sample, n_cells = clip.spectrograms[0][0], encoder.grid[0]
            n_rows = (len(sample) - encoder.patch_shape[0]) // row_step + 1
            heights = np.bincount(np.arange(n_rows) * n_cells // n_rows).astype(np.float32)
            fine = encoder.transform_windows(sample, unit, unit)
            fine = fine.reshape(len(fine), n_cells, -1)
            return [
                _coarsened(fine, heights, n_pools, round(window / unit), round(hop / unit))
                for n_pools, window, hop in zip(pools, windows, hops, strict=True)
            ]

        return zip(*map_in_threads(encode, heard.values(), self.runner.n_threads), strict=True)

    def _score(self, trial: Trial, rows: Sequence[np.ndarray], seed: int) -> dict[str, Any]:
        settings = _settings(trial)
        heard = self._listen(settings)[1]
        corpus = self.survey.corpus.take(list(heard))
        relations = [corpus.groups] if self.by_group else []
        groups = linked_groups([clip.fingerprint for clip in heard.values()], *relations)
        clips = [{"rows": r, "weights": np.ones(len(r)), "n_original": len(r)} for r in rows]
        predicted, accuracies = np.empty_like(corpus.labels), []
        fit = head_fitter(clips, corpus.labels, settings, seed, self.runner.n_threads)
        for kept, held in grouped_folds(corpus.labels, groups, self.n_folds, seed):
            (head,) = fit(kept, [1])
            predicted[held] = head.clip_scores([clips[index] for index in held]).argmax(axis=1)
            accuracies.append(round(np.mean(predicted[held] == corpus.labels[held]), 4))
        return {
            "accuracy": round(np.mean(predicted == corpus.labels), 4),
            "folds": accuracies,
            "confusion": confusion_matrix(corpus.labels, predicted).tolist(),
        }


def _settings(trial: Trial) -> Settings:
    return resolve("wuelfing", {**_WHOLE_BAND, **trial})


def _front_end_key(settings: Settings) -> str:
    view = settings["views"][0]
    return str([view[name] for name in front_end_defaults(view["front_end"])])


def _coarsened(
    fine: np.ndarray, heights: np.ndarray, n_pools: int, window: int, hop: int
) -> np.ndarray:
    shares = heights.reshape(n_pools, -1)
    shares = shares / shares.sum(axis=1, keepdims=True)
    pooled = np.einsum("tpca,pc->tpa", fine.reshape(len(fine), *shares.shape, -1), shares)
    pooled = pooled.reshape(len(fine), -1)
    starts = range(0, max(0, len(fine) - window) + 1, hop)
    return np.stack([pooled[start : start + window].mean(axis=0) for start in starts])
