"""Accuracy against training time, for each preset and two baselines: python -m bench.accuracy DATA.

DATA is a manifest with groups and the splits train, valid and test.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from fastfeat.audio.listener import Effort
from fastfeat.model.corpus import Corpus
from matplotlib.figure import Figure

import fastfeat as ff
from bench import baselines
from bench.experiments import Experiment, options, percent
from fastfeat.data.folds import grouped_folds, linked_groups
from fastfeat.evaluation.protocols import cross_validate, train_and_test
from fastfeat.evaluation.results import Evaluation
from fastfeat.model.presets import PRESETS
from fastfeat.model.settings import resolve
from fastfeat.parallel.cache import digest

BASELINES = {
    "MFCC, SVM": baselines.mfcc_statistics,
    "Scattering, SVM": baselines.scattering_statistics,
}
SYSTEMS = [*PRESETS, *BASELINES]
PROTOCOLS = ("Random", "Artists", "Test")
SHARES_AN_ENCODER = ("wuelfing", "wuelfing-small")
EXCERPTS = (10, 3)  # seconds


class Preset:
    """Scores a preset as `fastfeat evaluate` does."""

    def __init__(self, name: str, experiment: Experiment, cache_folder: Path, repeats: int) -> None:
        self.name, self.data, self.repeats = name, experiment.data, repeats
        self.cache_folder = cache_folder

    def recipe(self, **settings: Any) -> ff.AudioClassifier:
        if self.name not in SHARES_AN_ENCODER:
            return ff.AudioClassifier(self.name, settings=settings)
        encoder = ff.AudioEncoder(self.name, cache=self.cache_folder)
        encoder.fit(self.data.select(["train"]).clips)
        return ff.AudioClassifier(encoder=encoder, cache=self.cache_folder)

    def train(self) -> None:
        self.recipe().fit(self.data.clips, self.data.labels, self.data.groups)

    def score(self, protocol: str) -> dict[str, Any]:
        if protocol == "Random":
            n_folds = 5 if resolve(self.name)["features"] == "networks" else 10
            result = cross_validate(
                self.recipe(), Corpus.of(self.data), n_folds, self.repeats, True
            )
        elif protocol == "Test":
            training = self.data.select(["train"])
            both = Corpus.of(training, self.data.select(["test"]))
            result = train_and_test(self.recipe(), both, len(training))
        else:
            corpus = Corpus.of(self.data.select(["train", "valid"]))
            result = cross_validate(self.recipe(), corpus, 5, 3 * self.repeats)
            if self.name == "default":
                exact = cross_validate(self.recipe(precision="float32"), corpus, 5)
                return _figures(result) | _robustness(result, exact)
        return _figures(result)


class Baseline:
    """Scores an RBF SVM on features that need no fitting."""

    def __init__(self, name: str, experiment: Experiment, repeats: int) -> None:
        self.corpus, self.repeats = Corpus.of(experiment.data), repeats
        self.splits = np.array(experiment.data.splits)
        self.groups = linked_groups(self.corpus.groups)
        self.features = cache(partial(baselines.features_of, BASELINES[name], self.corpus.clips))

    def train(self) -> None:
        baselines.tuned_svm(self.features(), self.corpus.labels, self.groups)

    def score(self, protocol: str) -> dict[str, Any]:
        labels, features = self.corpus.labels, self.features()
        groups = np.arange(len(labels)) if protocol == "Random" else self.groups
        if protocol == "Test":
            splits = [[np.flatnonzero(self.splits == name) for name in ("train", "test")]]
        else:
            is_random = protocol == "Random"
            used = np.flatnonzero(np.isin(self.splits, ["train", "valid"]) | is_random)
            splits = [
                (used[kept], used[held])
                for seed in range(self.repeats * (1 if is_random else 3))
                for kept, held in grouped_folds(
                    labels[used], groups[used], 10 if is_random else 5, seed
                )
            ]
        right = [
            baselines.tuned_svm(features[kept], labels[kept], groups[kept]).predict(features[held])
            == labels[held]
            for kept, held in splits
        ]
        return {"accuracy": np.concatenate(right).mean()}


def _figures(result: Evaluation) -> dict[str, Any]:
    folds = [round(fold.accuracy, 4) for fold in result.folds]
    return {
        "accuracy": result.accuracy,
        "calibration_error": result.calibration_error,
        "folds": folds,
    }


def _robustness(result: Evaluation, exact: Evaluation) -> dict[str, Any]:
    """Score the middle of each held-out clip alone, and compare the labels with float32's."""
    right: dict[int, list[bool]] = {seconds: [] for seconds in EXCERPTS}
    for fold in result.folds:
        for clip, label in zip(fold.clips, fold.labels, strict=True):
            for seconds, found in right.items():
                excerpt = ff.Excerpt(clip, 15 - seconds / 2, 15 + seconds / 2)
                scores = fold.pipeline.summarise(fold.head.row_scores, excerpt, Effort())["mean"]
                found.append(scores.argmax() == label)
    same = result.probabilities[: exact.n_clips].argmax(1) == exact.probabilities.argmax(1)
    return {f"{seconds} s": np.mean(found) for seconds, found in right.items()} | {
        "same": same.mean()
    }


def _seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 1)


def _plot(results: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, protocol in zip(figure.subplots(1, 2), PROTOCOLS, strict=False):
        for name, result in results.items():
            if protocol not in result:
                continue
            point = result["time"], 100 * result[protocol]["accuracy"]
            axes.plot(*point, "o" if name in PRESETS else "s", markersize=8, label=name)
        axes.set(title=protocol, xscale="log", xlabel="training time (s)", ylabel="accuracy (%)")
        axes.grid(alpha=0.3)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _overview(experiment: Experiment, results: dict[str, dict[str, Any]]) -> None:
    rows = [
        [
            f"`{name}`" if name in PRESETS else name,
            *(percent(result[p]["accuracy"]) if p in result else "not run" for p in PROTOCOLS),
            f"{result['time']:.0f}",
        ]
        for name, result in results.items()
    ]
    experiment.table("accuracy", ["System", *PROTOCOLS, "Training (s)"], rows)
    experiment.figure("accuracy", _plot(results))


def _default_table(experiment: Experiment, result: dict[str, Any]) -> None:
    artists, clips = result["Artists"], experiment.data.clips
    slow = len(clips) * experiment.result(
        {"system": "the paper's recipe"},
        partial(baselines.paper_recipe_seconds, clips[:: len(clips) // 10][:10]),
    )
    rows = [
        *(
            [f"Accuracy on the middle {s} s of each clip", percent(artists[f"{s} s"])]
            for s in EXCERPTS
        ),
        ["Expected calibration error", f"{artists['calibration_error']:.3f}"],
        ["Per cent of labels that training in float32 leaves the same", percent(artists["same"])],
        ["Times faster than the paper's recipe", f"{slow / result['time']:.0f}"],
    ]
    experiment.table("default-preset", ["`default`", "Figure"], rows)


@click.command()
@options
@click.option("--system", "systems", type=click.Choice(SYSTEMS), multiple=True, help="Just these.")
@click.option("--only", type=click.Choice(["time", *PROTOCOLS]), multiple=True, help="Just these.")
@click.option(
    "--cache",
    "cache_folder",
    type=Path,
    default=Path("results/cache"),
    help="Empty it to time anew.",
)
def main(
    data: str,
    repeats: int,
    out: Path,
    publish: bool,
    systems: list[str],
    only: list[str],
    cache_folder: Path,
) -> None:
    """Run it again to resume. The tables and the plot show every run made so far."""
    experiment = Experiment("accuracy", data, out, publish)
    results: dict[str, dict[str, Any]] = {name: {} for name in SYSTEMS}
    for name in SYSTEMS:
        run: dict[str, Any] = {"system": name, "repeats": repeats}
        if name in PRESETS:
            system: Preset | Baseline = Preset(name, experiment, cache_folder, repeats)
            run["settings"] = digest(resolve(name))[:8]
        else:
            system = Baseline(name, experiment, repeats)
        work = {"time": partial(_seconds, system.train)}
        work |= {protocol: partial(system.score, protocol) for protocol in PROTOCOLS}
        for part, compute in work.items():
            is_wanted = name in (systems or SYSTEMS) and part in (only or work)
            if is_wanted or experiment.has({**run, "part": part}):
                results[name][part] = experiment.result({**run, "part": part}, compute)
    _overview(experiment, {name: result for name, result in results.items() if "time" in result})
    if {"time", "Artists"} <= results["default"].keys():
        _default_table(experiment, results["default"])


if __name__ == "__main__":
    main()
