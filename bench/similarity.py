"""How well and how fast a library finds like sounds: python -m bench.similarity FOLDER.

FOLDER has the manifests esc50.csv and gtzan7.csv, with groups.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from bench.experiments import Experiment, options, percent, settings_key
from fastfeat.audio.reading import Excerpt
from fastfeat.data.dataset import Dataset
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.runner import Runner
from fastfeat.search.catalog import Catalog, Form, Source
from fastfeat.search.indexing import build, update
from fastfeat.search.library import Library
from fastfeat.search.ranking import Segments

SETS = {"esc50": ("ESC-50", ["all"]), "gtzan7": ("gtzan7, train and valid", ["train", "valid"])}
N_SEGMENTS = 1_000_000
SEGMENTS_A_FILE = (1, 50, 5000)
QUERY_SECONDS = (5, 30)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), round(time.perf_counter() - started, 3)


def shared_labels(library: Library, data: Dataset) -> float:
    """Return the share of each clip's five nearest from other groups that have its label."""
    paths = list(map(str, data.clips))
    labels = dict(zip(paths, data.labels, strict=True))
    groups = {path: group or path for path, group in zip(paths, data.groups, strict=True)}
    shares = []
    for path, hits in zip(paths, library.search(paths, 100), strict=True):
        others = [hit for hit in hits if groups[hit.path] != groups[path]][:5]
        shares.append(sum(labels[hit.path] == labels[path] for hit in others) / 5)
    return float(np.mean(shares))


def on_a_set(data: Dataset, built: Callable[[], tuple[Library, float]]) -> dict[str, Any]:
    """Time a new library, adding the same clips to one, and `predict`; and score the hits."""
    library, new = built()
    few = data.take(np.unique(data.labels, return_index=True)[1])
    model = train(Recipe.of(), few, Runner())
    stale = replace(library.catalog, facts=library.catalog.facts * [1, 0, 0, 1])
    settled = replace(library, catalog=stale, learned_from=(N_SEGMENTS, N_SEGMENTS))
    return {
        "clips": len(data),
        "shared_labels": shared_labels(library, data),
        "new": new,
        "update": timed(lambda: update(settled, data.clips, Runner()))[1],
        "predict": timed(lambda: list(model.answers(data.clips, Runner())))[1],
    }


def at_scale(built: Callable[[], tuple[Library, float]], per_file: int) -> dict[str, Any]:
    """Fill a library with random draws of its own vectors; save, load and search it."""
    small, n_files = built()[0], N_SEGMENTS // per_file
    paths = (f"/archive/recordings/{n // 1000:04}/recording-{n:07}.flac" for n in range(n_files))
    starts = 5.0 * (np.arange(N_SEGMENTS) % per_file)
    codes = np.random.default_rng(0).choice(small.segments.codes, N_SEGMENTS)
    large = replace(
        small,
        catalog=Catalog.of(Source(path, form=Form.ABSOLUTE) for path in paths),
        segments=Segments(np.full(n_files, per_file), np.c_[starts, starts + 5], codes),
    )
    with TemporaryDirectory() as folder:
        large.save(file := Path(folder, "large.ffi"))
        large, load = timed(partial(Library.load, file))
        result = {"bytes": round(file.stat().st_size / N_SEGMENTS), "load": load}
    for seconds in QUERY_SECONDS:
        queries = [Excerpt(path, 0, seconds) for path in small.catalog.paths[:5]]
        times = [timed(partial(list, large.search([x], 10, Runner(1))))[1] for x in queries]
        result[f"query_{seconds}"] = float(np.median(times))
    return result


def first_library(data: Dataset) -> tuple[Library, float]:
    return timed(lambda: build(Recipe.of(), data.clips, Runner()).library)


@click.command()
@options
def main(data: str, repeats: int, out: Path, publish: bool) -> None:
    """Run it again to resume."""
    rows, run = [], {"settings": settings_key("default"), "cores": Runner().n_threads}
    for name, (title, splits) in SETS.items():
        experiment = Experiment("similarity", str(Path(data, f"{name}.csv")), out, publish)
        clips = experiment.data.select(splits)
        built = cache(partial(first_library, clips))
        found = experiment.result({**run, "set": name}, partial(on_a_set, clips, built))
        seconds = (f"{found[part]:.1f}" for part in ("new", "update", "predict"))
        rows.append([title, f"{found['clips']:,}", percent(found["shared_labels"]), *seconds])
    header = ["Set", "Clips", "Same label, %", "New library, s", "Adding, s", "`predict`, s"]
    experiment.table("similarity", header, rows)

    rows = []
    for count in SEGMENTS_A_FILE:
        found = experiment.result({**run, "per_file": count}, partial(at_scale, built, count))
        seconds = (f"{found[x]:.2f}" for x in ["load", *(f"query_{n}" for n in QUERY_SECONDS)])
        rows.append([f"{N_SEGMENTS // count:,}", found["bytes"], *seconds])
    queries = (f"Query of {seconds} s, s" for seconds in QUERY_SECONDS)
    experiment.table("million", ["Files", "Bytes a segment", "Loading, s", *queries], rows)


if __name__ == "__main__":
    main()
