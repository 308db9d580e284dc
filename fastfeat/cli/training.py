"""`fastfeat train` and `fastfeat learn`."""

from __future__ import annotations

import time
from typing import Any

from fastfeat.cli import inputs
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import printable
from fastfeat.models.classifier import AudioClassifier
from fastfeat.models.encoder import AudioEncoder
from fastfeat.models.folds import source_file


def untrained(
    preset: str | None, settings: dict[str, Any], seed: int, encoder: str | None, **running: Any
) -> AudioClassifier:
    """Return the untrained classifier that the options describe, with its settings checked."""
    shared = AudioEncoder.around(inputs.load_encoder(encoder)) if encoder else None
    model = AudioClassifier(
        preset or "default", settings=settings, encoder=shared, random_state=seed, **running
    )
    model.plan()
    return model


def train(
    data: str,
    output: str,
    split: list[str] | None,
    depth: int,
    encoder: str | None,
    job: Job,
    **recipe: Any,
) -> None:
    started = time.perf_counter()
    with job.start() as (terminal, running):
        model = untrained(**recipe, encoder=encoder, **running)
        found = inputs.dataset(data, depth, terminal)
        chosen = inputs.chosen_splits(found, split)
        check_output(output, [data, encoder, *map(source_file, found.clips)])
        inputs.announce(chosen.labels, terminal)
        model.fit(chosen.clips, chosen.labels, chosen.groups).save(output)
    summary = f"{len(model.classes_)} classes from {model.trained_.class_counts.sum()} clips"
    _print_saved(model, output, summary, started)


def learn(
    paths: list[str], output: str, preset: str | None, settings: dict[str, Any], seed: int, job: Job
) -> None:
    started = time.perf_counter()
    with job.start() as (_, running):
        files = inputs.audio_files(paths)
        check_output(output, files)
        encoder = AudioEncoder(preset or "default", settings=settings, random_state=seed, **running)
        encoder.fit(files).save(output)
    n_clips = len(files) - len(encoder.skipped_)
    summary = f"{encoder.trained_.pipeline.n_features} features from {n_clips} clips"
    _print_saved(encoder, output, summary, started)


def _print_saved(model: Any, output: str, summary: str, started: float) -> None:
    skipped = f" ({len(model.skipped_)} skipped)" if model.skipped_ else ""
    print(printable(f"Saved {output}: {summary}{skipped} in {time.perf_counter() - started:.1f} s"))
    print(f"It hears {listening(model.trained_.pipeline.listener)}")
