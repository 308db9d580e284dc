"""Rerun the tables and figures of Wülfing and Riedmiller (2012): python -m bench.wuelfing DATA."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

from bench.experiments import Experiment, options, percent
from bench.provenance import PATCH_MODELS
from bench.wuelfing_trials import Trial, Trials
from fastfeat.cli.plots import draw_atoms

CODE = (*PATCH_MODELS, "bench/wuelfing_trials.py")
TIMES = "\N{MULTIPLICATION SIGN}"
SMALL = {"shrink": [4, 4], "patch_shape": [8, 8]}
# What the paper leaves open. Each is varied alone, on the small spectrograms.
CHOICES = {
    "floor_db": [None, 20.0, 40.0, 60.0],
    "variance_floor": [0.01, 1.0],
    "bootstrap_components": [8, 16, 32],
    "window_overlap": [0.0, 0.5, 0.75],
    "C": [1e-4, 1e-3, 1e-2],
}
# The paper's accuracies: random start on STFT and CQT, then bootstrapped on both.
TABLE_1 = {
    (64, 1): (64.81, 70.91, 64.72, 70.57),
    (128, 1): (59.59, 67.14, 68.48, 72.19),
    (256, 1): (65.79, 62.12, 67.86, 70.8),
    (512, 1): (62.37, 66.54, 67.69, 67.26),
    (16, 16): (75.2, 74.2, 75.11, 77.7),
}
COLUMNS = [(learner, front) for learner in ("kmeans", "bootstrap") for front in ("stft", "cqt")]
SWEPT_SHAPES = [(256, 1), (16, 16)]
SWEEPS = {
    "frequency pools": ("grid", [1, 2, 3, 4, 6]),
    "window (s)": ("window_seconds", [0.5, 1.0, 2.0, 4.0, 8.0, 30.0]),
    "atoms": ("n_atoms", [100, 200, 400, 800, 1600]),
    "components": ("n_components", [25, 50, 72, 100, 150]),
}
SYSTEMS: dict[str, tuple[Trial, str]] = {
    f"16{TIMES}16 (Table 2)": ({}, "85.25 ± 3.5"),
    f"128{TIMES}1 (Table 2)": ({"patch_shape": [128, 1], "n_components": 72}, "83.37 ± 2.54"),
    "Random patches (section 5.6)": ({"learner": "random"}, "85.09 ± 3.56"),
    f"Quarter size, 8{TIMES}8 (section 6)": (SMALL, "84.77 ± 2.6"),
    "Stride 4 (section 6)": ({"stride": 4}, "83.45 ± 3.3"),
}


def choices(experiment: Experiment, repeats: int) -> None:
    has_splits = {"train", "valid"} <= set(experiment.data.split_names)
    trials = Trials(experiment, ["train", "valid"] if has_splits else ["all"], 5, by_group=True)

    def trial(name: str, value: Any) -> Trial:
        return {**SMALL, "n_atoms": 800, name: value}

    trials.run([trial(name, value) for name in CHOICES for value in CHOICES[name]], repeats)
    rows = [
        [
            f"`{name}`",
            ", ".join(f"{v}: {_accuracy(trials, trial(name, v), repeats)}" for v in values),
        ]
        for name, values in CHOICES.items()
    ]
    experiment.table("wuelfing-choices", ["Setting", "Value: accuracy"], rows)


def systems(trials: Trials, repeats: int) -> None:
    trials.run([trial for trial, _ in SYSTEMS.values()], repeats)
    rows = [
        [name, percent([run["folds"] for run in trials.results(trial, repeats)]), published]
        for name, (trial, published) in SYSTEMS.items()
    ]
    trials.experiment.table("wuelfing-systems", ["System", "Ours", "Paper"], rows)
    names = trials.targets.classes.tolist()
    counts = np.sum([run["confusion"] for run in trials.results({}, repeats)], axis=0)
    rows = [[name, *row] for name, row in zip(names, counts, strict=True)]
    trials.experiment.table("wuelfing-confusion", ["True \\ predicted", *names], rows)


def table_1(trials: Trials, repeats: int, base: Callable[..., Trial]) -> None:
    grid = {
        shape: [
            base(shape, learner=learner, front_end=front, grid=[1, 1]) for learner, front in COLUMNS
        ]
        for shape in TABLE_1
    }
    trials.run([trial for row in grid.values() for trial in row], repeats)
    rows = [
        [
            TIMES.join(map(str, shape)),
            *(
                f"{_accuracy(trials, t, repeats)} ({p:.1f})"
                for t, p in zip(row, TABLE_1[shape], strict=True)
            ),
        ]
        for shape, row in grid.items()
    ]
    header = [f"{front.upper()}, {learner}" for learner, front in COLUMNS]
    trials.experiment.table("wuelfing-table-1", ["Patch", *header], rows)


def figure_4(trials: Trials, repeats: int, base: Callable[..., Trial]) -> None:
    def line(shape: tuple[int, int], name: str, values: list[Any]) -> list[Trial]:
        return [base(shape, **{name: [value, 1] if name == "grid" else value}) for value in values]

    trials.run(
        [t for shape in SWEPT_SHAPES for s in SWEEPS.values() for t in line(shape, *s)], repeats
    )
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True).flat
    for axes, (label, (name, values)) in zip(panels, SWEEPS.items(), strict=True):
        for shape in SWEPT_SHAPES:
            runs = [trials.results(trial, repeats) for trial in line(shape, name, values)]
            shares = 100 * np.array([[run["accuracy"] for run in point] for point in runs])
            legend = TIMES.join(map(str, shape))
            axes.errorbar(
                list(map(str, values)), shares.mean(1), shares.std(1), marker="o", label=legend
            )
        axes.set(xlabel=label, ylabel="accuracy (%)")
        axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    trials.experiment.figure("wuelfing-sweeps", figure)


def atoms(trials: Trials) -> None:
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    shown = {
        "Random start": {"learner": "kmeans"},
        "Bootstrapped": {},
        "Bootstrapped frames": {"patch_shape": [32, 1]},
    }
    for axes, (title, trial) in zip(figure.subplots(1, 3), shown.items(), strict=True):
        draw_atoms(axes, trials.learn({"n_atoms": 144, **trial}, seed=0))
        axes.set_title(f"{title}: {axes.get_title()}")
    trials.experiment.figure("wuelfing-atoms", figure)


def _accuracy(trials: Trials, trial: Trial, repeats: int) -> str:
    return percent([run["accuracy"] for run in trials.results(trial, repeats)])


PARTS = ("choices", "systems", "atoms", "figure-4", "table-1")


@click.command()
@options
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run just these parts.")
@click.option("--time-stride", default=1, help="A shortcut for Table 1 and Figure 4.")
def main(
    data: str, repeats: int, out: Path, publish: bool, only: list[str], time_stride: int
) -> None:
    """DATA is a GTZAN folder or manifest. Run it again to resume."""
    experiment = Experiment("wuelfing", data, out, publish, CODE)
    trials = Trials(experiment, ["all"], 10, by_group=False)

    def base(shape: tuple[int, int], **changes: Any) -> Trial:
        section_5_2 = {
            "n_atoms": 800,
            "n_components": 0.95,
            "learner": "bootstrap",
            "front_end": "cqt",
        }
        pooling = {"grid": [4, 1], "window_seconds": 2.0, "stride": [1, time_stride]}
        return {"patch_shape": list(shape), **section_5_2, **pooling, **changes}

    parts = {
        "choices": lambda: choices(experiment, repeats),
        "systems": lambda: systems(trials, repeats),
        "atoms": lambda: atoms(trials),
        "figure-4": lambda: figure_4(trials, repeats, base),
        "table-1": lambda: table_1(trials, repeats, base),
    }
    for name in only or PARTS:
        parts[name]()


if __name__ == "__main__":
    main()
