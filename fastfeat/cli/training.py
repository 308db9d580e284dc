"""`fastfeat train` and `fastfeat learn`."""

from __future__ import annotations

import time
from typing import Any

from fastfeat.cli import inputs
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import printable
from fastfeat.data.dataset import Dataset, source_file
from fastfeat.model import training
from fastfeat.model.model import Model
from fastfeat.parallel.runner import Runner


def train(data: str, output: str, split: list[str] | None, job: Job, **choices: Any) -> None:
    started = time.perf_counter()
    with job.start() as (terminal, runner):
        found = inputs.dataset(data, choices, terminal)
        recipe = inputs.recipe(**choices, task=found.task)
        chosen = inputs.chosen_splits(found, split)
        check_output(output, [data, choices["encoder"], *map(source_file, found.clips)])
        inputs.announce(chosen, terminal)
        model = training.train(recipe, chosen, runner)
    _save(model, output, f"{len(model.classes)} {model.task}", len(chosen), runner, started)


def learn(paths: list[str], output: str, job: Job, **choices: Any) -> None:
    started = time.perf_counter()
    with job.start() as (_, runner):
        recipe, files = inputs.recipe(**choices), inputs.audio_files(paths)
        check_output(output, files)
        model = training.learn(recipe, Dataset.of(files), runner)
    _save(model, output, f"{model.encoder.n_features} features", len(files), runner, started)


def _save(model: Model, path: str, what: str, n_clips: int, runner: Runner, started: float) -> None:
    model.save(path)
    skipped = f" ({len(runner.skipped)} skipped)" if runner.skipped else ""
    summary = f"{what} from {n_clips - len(runner.skipped)} clips{skipped}"
    print(printable(f"Saved {path}: {summary} in {time.perf_counter() - started:.1f} s"))
    print(f"It hears {listening(model.encoder)}")
