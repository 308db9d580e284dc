"""`fastfeat detect`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator

import click

from fastfeat import checks
from fastfeat.cli import inputs
from fastfeat.cli.exporting import Exporter
from fastfeat.cli.formats import EVENT_COLUMNS, PRINTERS, Printer, event_record
from fastfeat.cli.options import Job
from fastfeat.cli.piped_audio import piped_audio
from fastfeat.cli.terminal import amount
from fastfeat.data.dataset import Dataset
from fastfeat.data.events import Event
from fastfeat.errors import AudioError, FastfeatError
from fastfeat.model.model import Model

_LIVE = "-"


def detect(
    model: str,
    paths: list[str],
    layout: str,
    output: str | None,
    min_probability: float | None,
    labels: list[str] | None,
    clips: str | None,
    rate: int | None,
    job: Job,
) -> int:
    is_live = _LIVE in paths
    if is_live and (len(paths) > 1 or output or clips or layout not in PRINTERS):
        raise click.UsageError(
            "- goes alone, and prints a table, csv or jsonl; for more, use a file"
        )
    if rate is not None and not is_live:
        raise click.UsageError("--rate describes standard input, so it goes with the PATH -")
    if layout not in PRINTERS and not output:
        raise click.UsageError(f"--format {layout} writes a file for each recording; add -o DIR")
    checks.number("--min-probability", min_probability or 0, 0, 1)
    shows_rows = sys.stdout.isatty() and not output
    with job.start(bars=not (shows_rows or is_live), stages=False) as (terminal, runner):
        trained = inputs.load_labeller(model)
        detector, known = trained.detector(min_probability), list(map(str, trained.classes))
        for unknown in set(labels or ()).difference(known):
            raise click.UsageError(f"the model has no label {unknown!r}; it has {', '.join(known)}")
        files = [_LIVE] if is_live else inputs.audio_files(paths)
        exporter = Exporter(paths, files, trained.encoder, output and (output, layout), clips)
        printer = None if output else PRINTERS[layout](EVENT_COLUMNS, files, known)
        rows = _Rows(printer, files, set(labels or known))
        if is_live:
            for event in _live(trained, rate, min_probability):
                rows.write(_LIVE, [event])
            return 0
        status = count = 0
        results = detector.scan(Dataset.of(files), runner, rows.so_far)
        for path, result in zip(files, results, strict=True):
            try:
                events = rows.finish(path, result)
                count += len(events)
                exporter.write(path, events)
            except FastfeatError as error:
                terminal.once(f"Error: {error}")
                status = 1
                if job.strict:
                    break
        terminal.note(f"Found {amount(count, 'event')}")
    return status


class _Rows:
    """Prints each event once and in order, whether its recording has been finished or not."""

    def __init__(self, printer: Printer | None, files: list[str], labels: set[str]) -> None:
        self._printer, self._files, self._labels = printer, iter(files), labels
        self._current, self._n_written = next(self._files, None), 0
        self._lock = threading.RLock()

    def write(self, path: str, events: list[Event]) -> None:
        for event in events:
            if self._printer and str(event.label) in self._labels:
                self._printer.row(event_record(path, event))

    def so_far(self, path: str, events: list[Event]) -> None:
        """Print what is new in the first unfinished recording. The others must wait."""
        with self._lock:
            if path == self._current and len(events) > self._n_written:
                self.write(path, events[self._n_written :])
                self._n_written = len(events)

    def finish(self, path: str, result: list[Event] | AudioError) -> list[Event]:
        """Print the rest, and return the wanted events; or print the error, and raise it."""
        with self._lock:
            self.so_far(path, [] if isinstance(result, AudioError) else result)
            self._current, self._n_written = next(self._files, None), 0
            if isinstance(result, AudioError):
                if self._printer:
                    self._printer.row({"path": path, "error": result.reason})
                raise result
        return sorted(event for event in result if str(event.label) in self._labels)


def _live(model: Model, rate: int | None, min_probability: float | None) -> Iterator[Event]:
    if sys.stdin.isatty():
        raise click.UsageError(
            "- reads audio from a pipe, as in: arecord | fastfeat detect MODEL -"
        )
    rate, blocks = piped_audio(rate)
    stream = model.stream(rate, min_probability)
    for block in blocks:
        yield from stream.push(block)
    yield from stream.close()
