"""`fastfeat index` and `fastfeat similar`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from fastfeat import checks
from fastfeat.audio.reading import MAX_SECONDS, Excerpt
from fastfeat.cli import inputs
from fastfeat.cli.formats import PRINTERS, WIDEST_PATH, Record, Table
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import Terminal, amount, printable
from fastfeat.data.folders import is_audio
from fastfeat.errors import AudioError, ModelFileError
from fastfeat.model.encoder import Encoder
from fastfeat.model.model import Model
from fastfeat.parallel.cache import digest
from fastfeat.search.library import Hit, Library


def index(paths: list[str], output: str, encoder: str | None, seed: int, job: Job) -> None:
    from fastfeat.model.training import Recipe  # searching need not load the trainer
    from fastfeat.search import indexing, learning

    started = time.perf_counter()
    with job.start() as (terminal, runner):
        check_output(output, paths)
        given = Model.load(inputs.model_path(encoder)).encoder if encoder else None
        if old := _existing(output, given):
            done = indexing.update(old, paths, runner, seed)
        else:
            inputs.audio_files(paths)  # or there are none
            recipe = learning.recipe_of(given, seed) if given else Recipe.of(seed=seed)
            done = indexing.build(recipe, paths, runner)
        if done.has_relearned:
            terminal.note("The library had outgrown what it learned from, so it has learned again")
        if done.missing:
            terminal.once(
                f"warning: kept {amount(done.missing, 'missing file')}, since a folder with no "
                "audio in it may be a drive that is not mounted; a new library would leave them out"
            )
    if not (done.read or done.unchanged or done.forgotten):
        raise click.ClickException(
            printable(f"{', '.join(paths)}: no audio to use there, so {output} is as it was")
        )
    library = done.library
    library.save(output)
    counts = {name: getattr(done, name) for name in ("read", "unchanged", "forgotten")}
    changes = (f"{n:,} {name}" for name, n in (counts | {"skipped": len(runner.skipped)}).items())
    summary = ", ".join(change for change in changes if not change.startswith("0"))
    files, segments = len(library.catalog), len(library.segments.codes)
    held = f"{amount(segments, 'segment')} of {amount(files, 'file')}"
    print(printable(f"Saved {output}: {held} ({summary}) in {time.perf_counter() - started:.1f} s"))
    if not old or done.has_relearned:
        print(f"It hears {listening(library.embedder.encoder)}")


def _existing(output: str, given: Encoder | None) -> Library | None:
    """Return the library to bring up to date. Any other file must not be written over."""
    if not (Path(output).is_file() and Path(output).stat().st_size):
        return None
    way_out = "write to another file, or delete this one first"
    try:
        library = Library.load(output)
    except ModelFileError as error:
        raise ModelFileError(f"{error}; {way_out}") from error
    if given and digest(given.key()) != digest(library.embedder.encoder.key()):
        raise ModelFileError(
            f"{output}: was made with another encoder; drop --encoder to update it, {way_out}"
        )
    return replace(library, settings=None) if given else library


def similar(
    library: str,
    queries: list[str],
    top: int,
    start: float | None,
    end: float | None,
    layout: str,
    job: Job,
) -> int:
    first = checks.number("--start", start or 0, 0, MAX_SECONDS)
    if end is not None and checks.number("--end", end, 0, MAX_SECONDS) <= first:
        checks.refuse("--end", f"after {first:g}", end)
    if os.path.isdir(library) or is_audio(library):  # noqa: PTH112
        raise click.UsageError(
            printable(f"{library}: a library is needed here; make one with fastfeat index")
        )
    failed: list[str] = []
    with job.start(bars=layout == "table", stages=False) as (terminal, runner):
        opened, files = Library.load(library), inputs.audio_files(queries)
        results = opened.search([Excerpt(file, start, end) for file in files], top, runner)
        records: Iterable[Record] = _records(files, results, failed, job.strict, terminal)
        if layout != "table":
            printer = PRINTERS[layout](list(Hit._fields), files, [])
            for record in records:
                printer.row(record)
        records = [record for record in records if "error" not in record]
    if records:
        table = _HitTable(records)
        for record in records:
            table.row(record)
    return int(bool(failed))


def _records(
    files: Sequence[str],
    results: Iterable[list[Hit] | AudioError],
    failed: list[str],
    strict: bool,
    terminal: Terminal,
) -> Iterator[Record]:
    for file, hits in zip(files, results, strict=True):
        if not isinstance(hits, AudioError):
            yield from (hit._asdict() for hit in hits)
            continue
        failed.append(file)
        terminal.once(f"Error: {hits}")
        yield {"query": file, "error": hits.reason}
        if strict:
            return


class _HitTable(Table):
    def __init__(self, records: Sequence[Record]) -> None:
        self.columns = list(Hit._fields)
        cells = zip(self.columns, *(self.cells(record, 2) for record in records), strict=True)
        self._widths = [min(WIDEST_PATH, max(len(printable(x)) for x in own)) for own in cells]
        self._print(self.columns)
