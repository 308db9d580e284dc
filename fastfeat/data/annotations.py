"""Raven selection tables and Audacity label tracks, which mark events in recordings."""

from __future__ import annotations

import io
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from fastfeat.data.columns import LABELS, RAVEN_LABELS, Columns, as_table, is_raven
from fastfeat.data.durations import check_times_fit
from fastfeat.data.locating import locate
from fastfeat.data.rows import Listing, Options, Row, quoted
from fastfeat.data.tables import Table, check_length, first_lines, heading, read_text
from fastfeat.data.times import check_order, read_times
from fastfeat.errors import DataError

_SECONDS = r"-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
# Two bare numbers are more often beats or pitches, unless they have Audacity's six decimals.
_AUDACITY_LINE = re.compile(rf"\s*(?:{_SECONDS}\t{_SECONDS}\t|\d+[.,]\d{{6}}\t\d+[.,]\d{{6}}\s)")
_ENDING = re.compile(
    r"(?:(?:\.Table\.\d+)?\.selections|\.BirdNET\.selection\.table|\.labels|\.audacity)?\.\w+$",
    re.IGNORECASE,
)
_RAVEN_TEXT = re.compile(r"view|(?:begin|end)_(?:file|path|date|clock_time|date_time)")
_NO_CALL = "nocall"  # BirdNET's row for a recording in which it found nothing


def form_of(text: str) -> str | None:
    """Return "Raven", "Audacity" or "empty" for the start of a file, or None for other text."""
    if not text.strip():
        return "empty"
    if _AUDACITY_LINE.match(text):
        return "Audacity"
    titles = text.lstrip()[:4096].splitlines()[0].split("\t")
    return "Raven" if is_raven([heading(title.strip('"')) for title in titles]) else None


def form_of_file(path: str) -> str | None:
    """Return the form of a text file in a folder, from its first lines."""
    text = first_lines(path) if path.lower().endswith(".txt") else None
    return None if text is None else form_of(text)


def recording_name(path: str) -> str:
    """Return `name` for `name.txt` or `name.Table.1.selections.txt`."""
    return _ENDING.sub("", path)


def read_annotations(source: str, folder: str, files: Sequence[str], options: Options) -> Listing:
    """Return a row for each event in the files, and one with no label for each file with none."""
    task = options.task or "events"
    rows: list[Row] = []
    forms, label_titles, blanks = set(), set(), set()
    for file in files:
        name = recording_name(os.path.relpath(file, folder or os.curdir))
        text = read_text(file)
        form = form_of(text)
        if form in ("Audacity", "empty"):
            found = _audacity_rows(file, text, name, task)
            forms.add("Audacity labels" if found else "")
        else:
            table, found = as_table(file, text, options), []
            forms.add("Raven selections")
            if table.records:
                found = _raven_rows(columns := Columns(table, options), name, task)
                if (place := columns.find("label")) is not None:
                    label_titles.add(quoted(table.titles[place]))
        if not found:
            blanks.add(name)
        rows += found or [Row(name, "")]
        check_length(source, len(rows))

    names = [row.path for row in rows]
    paths, notes = locate(source, folder, names, options.audio, movable=True)
    rows = [
        row._replace(path=paths[row.path])
        for row in rows
        if row.path not in blanks or Path(paths[row.path]).is_file()
    ]
    if "start" not in options.columns:
        way_out = "check that each annotation is named after its own recording"
        check_times_fit(source, rows, "of the annotations", way_out)
    understood = f"{source}: read as {' and '.join(sorted(forms - {''})) or 'Audacity labels'}"
    if label_titles:
        understood += f", with the label under {' or '.join(sorted(label_titles))}"
    return Listing(rows, [understood, *notes], task)


def _audacity_rows(path: str, text: str, recording: str, task: str) -> list[Row]:
    table = Table(path, ["start", "end", "label"], [], [], "\t")
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if line.strip() and not line.startswith("\\"):  # which gives the frequencies of a label
            table.records.append((*line.split("\t", 2), "", "")[:3])
            table.lines.append(number)
            check_length(path, len(table.lines))
    starts, ends = read_times(table, start=0, end=1)
    _check_spans(table, starts, ends, task)
    labels = [unicodedata.normalize("NFC", label) for label in table.cells(2)]
    spans = zip(labels, starts, ends, strict=True)
    return [Row(recording, label, start=start, end=end) for label, start, end in spans]


def _raven_rows(columns: Columns, recording: str, task: str) -> list[Row]:
    table = columns.table
    columns.find("path", ["begin_path"], ["begin_file"])
    if columns.find("label", ["label", *RAVEN_LABELS], LABELS) is None:
        own = [name for name in columns.headings if _RAVEN_TEXT.fullmatch(name)]
        if "label" not in columns.places and (offers := columns.wordy(own)):
            raise columns.missing(["label"], offers)
    # Begin Time counts from the first file of a sequence, and File Offset from the row's own.
    counts_from_file = "start" in columns.places
    begins, ends, offsets = read_times(
        table,
        start=columns.find("start", ["begin_time"]),
        end=columns.find("end", ["end_time"]),
        offset=None if counts_from_file else columns.find("offset", ["file_offset"]),
    )
    _check_spans(table, begins, ends, task)
    names = columns.text("path")
    distinct = set(names) - {""}
    if len(distinct) > 1 and not counts_from_file and None in offsets:
        title = table.titles[columns.headings.index("begin_time")]
        raise DataError(
            f"{table.path}: it covers several files, and Raven counts Begin Time from the first; "
            "add the measurement File Offset in Raven, or if the times count from the start of "
            f"each file, {columns.options.again(start=title)}"
        )
    here = os.path.dirname(recording)  # noqa: PTH120
    paths = {name: os.path.join(here, name) if _is_bare(name) else name for name in distinct}  # noqa: PTH118
    lone = paths[min(distinct)] if len(distinct) == 1 else recording
    # Only --columns gives these roles: in Raven, a column called Group is often the taxon.
    cells = zip(names, columns.labels(), *columns.partitions(), begins, ends, offsets, strict=True)
    rows = []
    for name, label, group, split, fold, begin, end, offset in cells:
        if name and offset is not None and offset != begin:
            begin, end = offset, round(offset + end - begin, 9)
        if label == _NO_CALL:
            label, begin, end = "", None, None
        rows.append(Row(paths.get(name, lone), label, group, split, fold, begin, end))
    return list(dict.fromkeys(rows))  # a selection has a row for each view and channel


def _is_bare(name: str) -> bool:
    return PureWindowsPath(name).name == name


def _check_spans(
    table: Table, starts: list[float | None], ends: list[float | None], task: str
) -> None:
    for index, span in enumerate(zip(starts, ends, strict=True)):
        if None in span:
            raise table.error(index, "a start or an end is missing; fill it in, or delete the line")
    check_order(table, starts, ends, task)
