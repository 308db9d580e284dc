"""`fastfeat train` and `fastfeat learn`."""

from __future__ import annotations

import time
from typing import Any

from fastfeat.cli import inputs
from fastfeat.cli.formats import EVENT_COLUMNS, Table, event_record
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import amount, printable
from fastfeat.data.dataset import Dataset, source_file
from fastfeat.model import training
from fastfeat.model.model import Model
from fastfeat.parallel.runner import Runner


def train(data: list[str], output: str, split: list[str] | None, job: Job, **choices: Any) -> None:
    started = time.perf_counter()
    with job.start() as (terminal, runner):
        parts = inputs.datasets(data, choices, terminal)
        recipe = inputs.recipe(**choices, task=parts[0].task)
        # --split chooses within the DATA that have splits, and takes the others whole.
        any_split = any(part.split_names for part in parts)
        chosen = Dataset.joined(
            [
                x if any_split and not x.split_names else inputs.chosen_splits(x, split)
                for x in parts
            ]
        )
        clips = (clip for part in parts for clip in part.clips)
        check_output(output, [*data, choices["encoder"], *map(source_file, clips)])
        inputs.announce(chosen, terminal)
        model = training.train(recipe, chosen, runner)
    count, noun = len(model.classes), {"tags": "tag", "events": "event label"}.get(model.task)
    what = amount(count, noun) if noun else f"{count} classes"
    _save(model, output, what, len(chosen), runner, started)
    if model.task == "events" and (unannotated := model.detector().head.unannotated):
        print(f"\nLeft out {len(unannotated)} stretches that sound like events but have no label.")
        print("Listen to them, and annotate the real ones:")
        names = [name for name, _ in unannotated]
        table = Table(EVENT_COLUMNS, names, model.classes.tolist())
        for name, event in unannotated:
            table.row(event_record(name, event))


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
    summary = f"{what} from {amount(n_clips - len(runner.skipped), 'clip')}{skipped}"
    print(printable(f"Saved {path}: {summary} in {time.perf_counter() - started:.1f} s"))
    print(f"It hears {listening(model.encoder)}")
