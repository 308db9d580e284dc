"""`fastfeat predict` and `fastfeat embed`."""

from __future__ import annotations

import sys

import click
import numpy as np

from fastfeat.cli import inputs
from fastfeat.cli.formats import PRINTERS
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import printable
from fastfeat.errors import AudioError
from fastfeat.model.model import Model, Timeline
from fastfeat.storage import replacing


def predict(
    model: str,
    paths: list[str],
    layout: str,
    top: int,
    min_probability: float,
    timeline: bool,
    segment: float | None,
    hop: float | None,
    job: Job,
) -> int:
    if not timeline and (segment, hop) != (None, None):
        raise click.UsageError("--segment and --hop go with --timeline")
    status = 0
    # On a terminal, the rows themselves show the progress.
    with job.start(bars=not sys.stdout.isatty(), stages=False) as (terminal, runner):
        trained = inputs.load_classifier(model)
        files, classes = inputs.audio_files(paths), trained.classes.tolist()
        results = (
            trained.timelines(files, runner, segment=segment, hop=hop)
            if timeline
            else trained.predict_each(files, runner)
        )
        printer = PRINTERS[layout](
            classes, files, min(top, len(classes)), min_probability, timeline
        )
        printer.header()
        for path, result in zip(files, results, strict=True):
            if isinstance(result, AudioError):
                printer.error(path, result.reason)
                terminal.once(f"Error: {result}")
                status = 1
                if job.strict:
                    break
            elif isinstance(result, Timeline):
                for start, end, row in zip(
                    result.starts, result.ends, result.probabilities, strict=True
                ):
                    printer.result(path, (round(start, 6), round(end, 6)), row)
            else:
                printer.result(path, (), result)
    return status


def embed(file: str, paths: list[str], output: str, job: Job) -> int:
    with job.start() as (_, runner):
        encoder = Model.load(inputs.model_path(file))
        files = inputs.audio_files(paths)
        check_output(output, [file, *files])
        features = encoder.embed(files, runner)
    failed = int(np.isnan(features[:, 0]).sum())
    if failed == len(files):
        raise click.ClickException(printable(f"no file could be used, so {output} was not written"))
    with replacing(output) as archive:
        np.savez(archive, features=features, paths=np.array(files))
    skipped = f" ({failed} skipped, as rows of NaN)" if failed else ""
    print(printable(f"Saved {output}: {len(files)} clips{skipped}, {features.shape[1]} features"))
    return int(failed > 0)
