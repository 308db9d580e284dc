"""`fastfeat predict`."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import click

from fastfeat import checks
from fastfeat.cli import inputs
from fastfeat.cli.formats import PRINTERS, Labelling
from fastfeat.cli.options import Job
from fastfeat.errors import AudioError
from fastfeat.model.classes import Answer
from fastfeat.model.model import Timeline


def predict(
    model: str,
    paths: list[str],
    layout: str,
    top: int,
    min_probability: float | None,
    always_label: bool,
    timeline: bool,
    segment: float | None,
    hop: float | None,
    job: Job,
) -> int:
    if not timeline and (segment, hop) != (None, None):
        raise click.UsageError("--segment and --hop go with --timeline")
    checks.number("--min-probability", min_probability or 0, 0, 1)
    status = refused = 0
    # On a terminal, the rows themselves show the progress.
    with job.start(bars=not sys.stdout.isatty(), stages=False) as (terminal, runner):
        trained, files = inputs.load_labeller(model), inputs.audio_files(paths)
        results = (
            trained.timelines(files, runner, segment=segment, hop=hop)
            if timeline
            else trained.answers(files, runner)
        )
        least = 0 if always_label else trained.min_familiarity
        labelling = Labelling(trained, top, min_probability, least)
        columns = ["path", *["start", "end"] * timeline, *labelling.columns()]
        printer = PRINTERS[layout](columns, files, trained.classes.tolist())
        for path, result in zip(files, results, strict=True):
            if isinstance(result, AudioError):
                printer.row({"path": path, "error": result.reason})
                terminal.once(f"Error: {result}")
                status = 1
                if job.strict:
                    break
                continue
            for times, answer in _stretches(result):
                printer.row({"path": path, **times, **labelling.record(answer)})
                refused += labelling.is_refused(answer)
        if refused:
            terminal.note(
                f"No label for {refused:,} of the rows: their audio is unlike what the model was "
                f"trained on (familiarity below {least:g}). --always-label gives the likeliest one"
            )
    return status


def _stretches(result: Answer | Timeline) -> Iterator[tuple[dict[str, float], Answer]]:
    if isinstance(result, Answer):
        yield {}, result
        return
    for index, (start, end) in enumerate(zip(result.starts, result.ends, strict=True)):
        familiarity = None if result.familiarity is None else result.familiarity[index]
        times = {"start": round(start, 6), "end": round(end, 6)}
        yield times, Answer(result.probabilities[index], familiarity)
