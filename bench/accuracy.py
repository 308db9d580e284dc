"""Accuracy against training time, for each preset and two baselines: python -m bench.accuracy DATA.

DATA is a manifest with groups and the splits train, valid and test.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

import fastfeat as ff
from bench import baselines
from bench.experiments import NOT_RUN, Experiment, cell, figures, options, percent, settings_key
from bench.pages import rough
from bench.provenance import ALL_MODELS, provenance
from fastfeat.data.folds import grouped_folds, linked_groups
from fastfeat.evaluation.protocols import cross_validate, score_splits
from fastfeat.evaluation.results import Evaluation
from fastfeat.model.presets import PRESETS
from fastfeat.model.settings import resolve
from fastfeat.model.training import Recipe, learn, train
from fastfeat.parallel.runner import Runner

BASELINES = {
    "MFCC, SVM": baselines.mfcc_statistics,
    "Scattering, SVM": baselines.scattering_statistics,
}
BASELINE_CODE = ("bench/baselines.py", "fastfeat/data/folds.py")
SYSTEMS = [*PRESETS, *BASELINES]
PROTOCOLS = ("Random", "Artists", "Test")
EXTRAS = ("excerpts", "float32", "paper")  # of the default preset
PARTS = ("time", *PROTOCOLS, *EXTRAS)
SHARES_AN_ENCODER = ("wuelfing", "wuelfing-small")
EXCERPTS = (10, 3)  # seconds


class Preset:
    """Scores a preset as `fastfeat evaluate` does."""

    def __init__(self, name: str, experiment: Experiment, cache_folder: Path, repeats: int) -> None:
        self.name, self.data, self.repeats = name, experiment.data, repeats
        self.runner = Runner(cache=cache_folder if name in SHARES_AN_ENCODER else None)

    def recipe(self, **settings: Any) -> Recipe:
        recipe = Recipe.of(self.name, settings)
        if self.name not in SHARES_AN_ENCODER:
            return recipe
        return Recipe.of(encoder=learn(recipe, self.data.select(["train"]), self.runner).encoder)

    def train(self) -> None:
        train(self.recipe(), self.data, self.runner)

    def score(self, protocol: str) -> dict[str, Any]:
        if protocol == "Artists":
            return figures(self.artists)
        recipe, data, runner = self.recipe(), self.data, self.runner
        if protocol == "Test":
            sides = data.in_splits(["train"]), data.in_splits(["test"])
            return figures(score_splits(recipe, data, runner, [sides]))
        n_folds = 5 if resolve(self.name).has_networks else 10
        return figures(cross_validate(recipe, data, runner, n_folds, self.repeats, True))

    @cached_property
    def artists(self) -> Evaluation:
        return self._by_artist(3 * self.repeats)

    def excerpts(self) -> dict[str, float]:
        """Score the middle of each held-out clip alone."""
        right: dict[int, list[bool]] = {seconds: [] for seconds in EXCERPTS}
        for fold in self.artists.folds:
            for seconds, found in right.items():
                middles = [
                    ff.Excerpt(clip, max(0, whole - seconds) / 2, min(whole, (whole + seconds) / 2))
                    for clip, whole in zip(fold.held.clips, fold.held.seconds, strict=True)
                ]
                found.extend(fold.model.predict(middles, self.runner) == fold.held.labels)
        return {f"{seconds} s": np.mean(found) for seconds, found in right.items()}

    def float32(self) -> float:
        """Return the share of held-out labels that training in float32 leaves the same."""
        usual = vars(self).get("artists") or self._by_artist(1)  # only the first repeat is needed
        exact = self._by_artist(1, precision="float32")
        pairs = zip(usual.predictions(), exact.predictions(), strict=False)
        return np.mean([one.prediction == other.prediction for one, other in pairs])

    def paper(self) -> float:
        """Return the seconds that the paper's recipe would take, going by ten of the clips."""
        clips = self.data.clips
        return len(clips) * baselines.paper_recipe_seconds(clips[:: max(1, len(clips) // 10)][:10])

    def _by_artist(self, repeats: int, **settings: Any) -> Evaluation:
        data = self.data.select(["train", "valid"])
        return cross_validate(self.recipe(**settings), data, self.runner, 5, repeats)


class Baseline:
    """Scores an RBF SVM on features that need no fitting."""

    def __init__(self, name: str, experiment: Experiment, repeats: int) -> None:
        data, self.repeats = experiment.data, repeats
        self.labels = np.unique(data.labels, return_inverse=True)[1]
        self.splits, self.groups = np.array(data.splits), linked_groups(data.groups)
        self.features = cache(partial(baselines.features_of, BASELINES[name], data.clips))

    def train(self) -> None:
        baselines.tuned_svm(self.features(), self.labels, self.groups)

    def score(self, protocol: str) -> dict[str, Any]:
        labels, features = self.labels, self.features()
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


def _seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 1)


def _plot(results: dict[str, dict[str, Any]]) -> Figure:
    figure, markers = Figure(figsize=(10, 4.2), layout="constrained"), {}
    for axes, protocol in zip(figure.subplots(1, 2), PROTOCOLS, strict=False):
        for index, (name, result) in enumerate(results.items()):
            if {"time", protocol} <= result.keys():
                point = result["time"], 100 * result[protocol]["accuracy"]
                shape = "o" if name in PRESETS else "s"
                (markers[name],) = axes.plot(*point, shape, color=f"C{index}", markersize=8)
        axes.set(title=protocol, xscale="log", xlabel="training time (s)", ylabel="accuracy (%)")
        axes.grid(alpha=0.3)
    figure.legend(markers.values(), markers.keys(), loc="outside center right", frameon=False)
    return figure


def _overview(experiment: Experiment, results: dict[str, dict[str, Any]]) -> None:
    rows = [
        [
            f"`{name}`" if name in PRESETS else name,
            *(cell(result.get(protocol), "accuracy", percent) for protocol in PROTOCOLS),
            cell(result, "time", rough),
        ]
        for name, result in results.items()
    ]
    experiment.table("accuracy", ["System", *PROTOCOLS, "Training (s)"], rows)
    experiment.figure("accuracy", _plot(results))


def _default_table(experiment: Experiment, result: dict[str, Any]) -> None:
    excerpts, is_timed = result.get("excerpts"), {"paper", "time"} <= result.keys()
    calibration = cell(result.get("Artists"), "calibration_error", "{:.3f}".format)
    same = cell(result, "float32", percent)
    faster = rough(result["paper"] / result["time"]) if is_timed else NOT_RUN
    rows = [
        *(
            [f"Accuracy on the middle {s} s of each clip", cell(excerpts, f"{s} s", percent)]
            for s in EXCERPTS
        ),
        ["Expected calibration error", calibration],
        ["Per cent of labels that training in float32 leaves the same", same],
        ["Times faster than the paper's recipe", faster],
    ]
    experiment.table("default-preset", ["`default`", "Figure"], rows)


@click.command()
@options
@click.option("--system", "systems", type=click.Choice(SYSTEMS), multiple=True, help="Just these.")
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Just these.")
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
    experiment = Experiment("accuracy", data, out, publish, ALL_MODELS, BASELINE_CODE)
    cache_folder /= provenance()["commit"]  # its keys know the settings, but not the code
    results: dict[str, dict[str, Any]] = {name: {} for name in SYSTEMS}
    for name in SYSTEMS:
        run: dict[str, Any] = {"system": name, "repeats": repeats}
        if name in PRESETS:
            system: Preset | Baseline = Preset(name, experiment, cache_folder, repeats)
            run["settings"] = settings_key(name)
        else:
            system = Baseline(name, experiment, repeats)
        work = {"time": partial(_seconds, system.train)}
        work |= {protocol: partial(system.score, protocol) for protocol in PROTOCOLS}
        if name == "default":
            work |= {extra: getattr(system, extra) for extra in EXTRAS}
        for part, compute in work.items():
            is_wanted = name in (systems or SYSTEMS) and part in (only or work)
            if is_wanted or experiment.has({**run, "part": part}):
                results[name][part] = experiment.result({**run, "part": part}, compute)
    _overview(experiment, results)
    _default_table(experiment, results["default"])


if __name__ == "__main__":
    main()
