"""The default preset on everyday sounds, words, music and birds: python -m bench.everyday FOLDER.

FOLDER has a manifest for each set, such as esc50.csv, with groups and the splits train and test.
"""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click

from bench.experiments import Experiment, cell, figures, options, percent, settings_key
from bench.provenance import PATCH_MODELS
from fastfeat.data.reader import read_dataset
from fastfeat.evaluation.protocols import cross_validate, score_model
from fastfeat.model.model import Model
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.runner import Runner

SETS = {
    "esc50": ("ESC-50", ["folds", "test"]),
    "speech_commands": ("Speech Commands", ["test"]),
    "fsdd": ("Spoken digits", ["test"]),
    "gtzan7": ("gtzan7", ["test"]),
    "nips4b": ("NIPS4B", ["folds"]),
}
COLUMNS = {
    "Accuracy": ("accuracy", percent),
    "Calibration error": ("calibration_error", "{:.3f}".format),
    "Refused": ("refused", percent),
    "Mean average precision": ("mean_average_precision", percent),
    "AUC": ("auc", "{:.3f}".format),
}
TAG_FIGURES = ("mean_average_precision", "auc")


class Scoring:
    """Scores one set as `fastfeat evaluate` does."""

    def __init__(self, experiment: Experiment) -> None:
        self.data, self.recipe = experiment.data, Recipe.of(task=experiment.data.task)
        self.runner = Runner(on_error="skip")

    @cached_property
    def model(self) -> Model:
        return train(self.recipe, self.data.select(["train"]), self.runner)

    def folds(self, repeats: int) -> dict[str, Any]:
        return figures(cross_validate(self.recipe, self.data, self.runner, 5, repeats))

    def test(self, manifest: Path | None = None) -> dict[str, Any]:
        held = read_dataset(manifest) if manifest else self.data.select(["test"])
        return figures(score_model(self.model, held, self.runner))

    def cells(self, result: dict[str, Any] | None) -> list[str]:
        """Return a row's figures. Those of the other task are blank."""
        is_tags = self.data.task == "tags"
        return [
            cell(result, name, show) if (name in TAG_FIGURES) == is_tags else ""
            for name, show in COLUMNS.values()
        ]


@click.command()
@options
@click.option("--set", "sets", type=click.Choice(list(SETS)), multiple=True, help="Just these.")
@click.option("--only", type=click.Choice(["folds", "test"]), multiple=True, help="Just these.")
@click.option(
    "--degraded",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also test on each SET/*.csv in this folder.",
)
def main(
    data: str,
    repeats: int,
    out: Path,
    publish: bool,
    sets: list[str],
    only: list[str],
    degraded: Path | None,
) -> None:
    """Run it again to resume. The table shows every run made so far."""
    rows = []
    for name, (title, parts) in SETS.items():
        manifest = str(Path(data, f"{name}.csv"))
        experiment = Experiment("everyday", manifest, out, publish, PATCH_MODELS)
        scoring, run = Scoring(experiment), {"set": name, "settings": settings_key("default")}
        folds, test = {**run, "part": "folds", "repeats": repeats}, {**run, "part": "test"}
        wanted = set(parts).intersection(only or parts) if name in (sets or SETS) else set()
        if "folds" in wanted:
            experiment.result(folds, partial(scoring.folds, repeats))
        if "test" in wanted:
            experiment.result(test, scoring.test)
            for path in sorted(degraded.glob(f"{name}/*.csv")) if degraded else []:
                experiment.result({**test, "degraded": path.stem}, partial(scoring.test, path))
        scoring.runner.release()
        listed = [("5 folds", folds), ("test", test)]
        runs = {label: one for label, one in listed if one["part"] in parts}
        runs |= {f"test, {x}": {**test, "degraded": x} for x in experiment.tried(test, "degraded")}
        rows += [[title, label, *scoring.cells(experiment.find(x))] for label, x in runs.items()]
    experiment.table("everyday", ["Set", "Scored on", *COLUMNS], rows)


if __name__ == "__main__":
    main()
