"""`fastfeat train` and `fastfeat learn`."""

from __future__ import annotations

import time
from typing import Any

from fastfeat.cli import inputs
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import printable
from fastfeat.model.corpus import Corpus, source_file
from fastfeat.model.jobs import learn_encoder, make_plan, train_model
from fastfeat.model.trained import TrainedEncoder
from fastfeat.parallel.runner import Runner
from fastfeat.storage import write_model


def train(
    data: str,
    output: str,
    split: list[str] | None,
    depth: int,
    encoder: str | None,
    preset: str | None,
    settings: dict[str, Any],
    seed: int,
    job: Job,
) -> None:
    started = time.perf_counter()
    with job.start() as (terminal, running):
        shared = inputs.load_encoder(encoder) if encoder else None
        plan, runner = make_plan(preset or "default", settings, shared), Runner(**running)
        found = inputs.dataset(data, depth, terminal)
        chosen = inputs.chosen_splits(found, split)
        check_output(output, [data, encoder, *map(source_file, found.clips)])
        inputs.announce(chosen.labels, terminal)
        model = train_model(plan, Corpus.of(chosen), runner, seed)
        write_model(output, "AudioClassifier", model.to_state())
    summary = f"{len(model.classes)} classes from {model.class_counts.sum()} clips"
    _print_saved(model, runner, output, summary, started)


def learn(
    paths: list[str], output: str, preset: str | None, settings: dict[str, Any], seed: int, job: Job
) -> None:
    started = time.perf_counter()
    with job.start() as (_, running):
        files, runner = inputs.audio_files(paths), Runner(**running)
        check_output(output, files)
        encoder = learn_encoder(
            preset or "default", settings, Corpus.unlabelled(files), runner, seed
        )
        write_model(output, "AudioEncoder", encoder.to_state())
    summary = (
        f"{encoder.pipeline.n_features} features from {len(files) - len(runner.skipped)} clips"
    )
    _print_saved(encoder, runner, output, summary, started)


def _print_saved(
    model: TrainedEncoder, runner: Runner, output: str, summary: str, started: float
) -> None:
    skipped = f" ({len(runner.skipped)} skipped)" if runner.skipped else ""
    print(printable(f"Saved {output}: {summary}{skipped} in {time.perf_counter() - started:.1f} s"))
    print(f"It hears {listening(model.pipeline.listener)}")
