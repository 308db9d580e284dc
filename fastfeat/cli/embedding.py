"""`fastfeat embed`."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

from fastfeat.cli import inputs
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import amount, printable
from fastfeat.model.model import Model
from fastfeat.parallel.runner import Runner
from fastfeat.search.indexing import projection_for
from fastfeat.storage import replacing


def embed(
    file: str,
    paths: list[str],
    output: str,
    window: float | None,
    hop: float | None,
    components: int | None,
    job: Job,
) -> int:
    if window is None and hop is not None:
        raise click.UsageError("--hop goes with --window")
    with job.start() as (_, runner):
        model, files = Model.load(inputs.model_path(file)), inputs.audio_files(paths)
        check_output(output, [file, *files])
        projection = None if components is None else projection_for(file, files, components, runner)
        if window is None:
            arrays: Any = {"features": model.embed(files, runner), "paths": np.array(files)}
        else:
            arrays = _windows(model, files, window, window / 2 if hop is None else hop, runner)
    if len(runner.skipped) == len(set(files)):
        raise click.ClickException(printable(f"no file could be used, so {output} was not written"))
    if projection:
        arrays["features"] = projection(arrays["features"])
    with replacing(output) as archive:
        np.savez(archive, **arrays)
    (n_rows, n_features), failed = arrays["features"].shape, len(runner.skipped)
    rows = f"{n_rows} windows of " if window else ""
    skipped = f" ({failed} skipped{'' if window else ', as rows of NaN'})" if failed else ""
    clips = amount(len(files), "clip")
    print(printable(f"Saved {output}: {rows}{clips}{skipped}, {n_features} features"))
    return int(failed > 0)


def _windows(
    model: Model, files: list[str], window: float, hop: float, runner: Runner
) -> dict[str, Any]:
    found = dict(model.embed_windows(files, window, hop, runner))
    if not found:
        return {}
    starts, ends = np.concatenate([rows.times for rows in found.values()]).T
    paths = np.array(files)[list(found)].repeat([len(rows.times) for rows in found.values()])
    features = np.concatenate([rows.features for rows in found.values()])
    return {"features": features, "paths": paths, "starts": starts, "ends": ends}
