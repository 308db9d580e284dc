"""CSV manifests, as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fastfeat.audio.reading import MAX_SECONDS
from fastfeat.errors import DataError

MAX_BYTES = 2**28
MAX_ROWS = 1_000_000
MAX_TITLE_LINES = 100
COLUMNS = ("path", "label", "group", "split", "start", "end")

_DELIMITERS = ",;\t|"
_MISSING = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"}
_PADDING = " \t\r\n\xa0\u200b\u202f\u3000\ufeff"
_HEADING = re.compile(r"#? ?(.*?)[ _]?(?:[(\[](?:s|secs?|seconds)[)\]])?", re.DOTALL)
_TIME = re.compile(r"(?:(?:(\d{1,6}):)?(\d{1,6}):)?(\+?[\d.,]{1,40}(?:[eE][-+]?\d{1,3})?) ?s?")
_GROUPED = re.compile(r"\d{1,3}([,. '\xa0\u202f])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")  # 1,250.25
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class Row(NamedTuple):
    """One clip. `group` and `split` are empty where the manifest gives none."""

    path: str
    label: str
    group: str = ""
    split: str = ""
    start: float | None = None
    end: float | None = None


def read_manifest(path: str) -> tuple[list[Row], list[str]]:
    """Return the rows, with paths resolved against the manifest's folder, and notes on them."""
    lines = io.StringIO(_read_text(path), newline="")
    header_line, delimiter, headings = _find_header(path, lines)
    table = _Table(path, delimiter, headings)
    rows: list[Row] = []
    for line, cells in _records(path, lines, delimiter, header_line):
        if len(rows) == MAX_ROWS:
            raise DataError(f"{path}: over the limit of {MAX_ROWS:,} rows; split it up")
        try:
            if table.holds_a_clip(cells):
                rows.append(table.row(cells))
        except ValueError as error:
            raise DataError(f"{path}, line {line}: {error}") from error
    if not rows:
        raise DataError(f"{path}: no rows below the header; add a path and a label for each clip")
    return rows, table.notes()


def _read_text(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise DataError(f"{path}: over the limit of {MAX_BYTES >> 20} MB for a manifest")
            text = file.read().decode("utf-8-sig")
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0"))
    except OSError as error:
        raise DataError(f"{path}: {str(error.strerror).lower()}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start)
    raise DataError(f'{path}, line {line + 1}: not UTF-8 text; save the manifest as "CSV UTF-8"')


def _heading(cell: str) -> str:
    match = _HEADING.fullmatch(cell.strip(_PADDING).casefold())
    return match[1] if match else cell


def _find_header(path: str, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Take lines up to the first that names both required columns, whatever separates them."""
    nearest: tuple[tuple[bool, int], int, list[str]] = ((False, 0), 0, [])
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                headings = [_heading(cell) for cell in cells]
                if "path" in headings and "label" in headings:
                    for name in COLUMNS:
                        if headings.count(name) > 1:
                            raise DataError(
                                f"{path}, line {number}: two columns are called {name}; rename one"
                            )
                    return number, delimiter, headings
                likeness = (any(name in headings for name in COLUMNS), sum(map(bool, headings)))
                if likeness > nearest[0]:
                    nearest = likeness, number, cells
    _, number, cells = nearest
    found = f"line {number} has {', '.join(map(_quoted, cells[:8]))}" if cells else "it is empty"
    raise DataError(
        f"{path}: no header with the columns path and label ({found}); "
        "start the manifest with a line such as path,label"
    )


def _records(
    path: str, lines: Iterator[str], delimiter: str, header_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each record starts, and its cells."""
    # Not being strict would let one open quote swallow all the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(cells):
                yield line, [cell.strip(_PADDING) for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: not valid CSV ({error}); close the quotes around a cell, "
            "and double any quote within it"
        ) from error


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


class _Table:
    """Turns the cells below one header into rows. A ValueError says what is wrong with a row."""

    def __init__(self, path: str, delimiter: str, headings: list[str]) -> None:
        self._path = path
        self._folder = os.path.dirname(path)  # noqa: PTH120
        self._delimiter = delimiter
        self._headings = headings
        self._width = max(place for place, heading in enumerate(headings) if heading) + 1
        self._places = {name: headings.index(name) for name in COLUMNS if name in headings}
        self._placeholders: set[str] = set()
        self._decimal_mark = {",": ".", ";": ","}.get(delimiter)  # until a number shows otherwise
        self._mark_is_known = False

    def holds_a_clip(self, cells: list[str]) -> bool:
        """Tell a clip from an empty row, a comment, or the header of a second, pasted table."""
        if not any(cells[1:]) and cells[0][:1] in ("", "#"):
            return False
        place = self._places["path"]
        return not (
            len(cells) > place
            and cells[place].casefold() == "path"
            and [_heading(cell) for cell in cells[: self._width]] == self._headings[: self._width]
        )

    def row(self, cells: list[str]) -> Row:
        if any(cells[self._width :]):
            raise ValueError(
                f"more cells than the header's {self._width}; name the extra column, or put "
                f"quotes around a cell that holds {self._delimiter!r}"
            )
        named = {name: cells[place] for name, place in self._places.items() if place < len(cells)}
        for name, cell in named.items():
            if "\n" in cell or "\r" in cell:
                raise ValueError(f"the {name} runs over several lines; look for a stray quote")
        for name in ("path", "label"):
            if not named.get(name):
                content = _quoted(self._delimiter.join(cells))
                raise ValueError(f"no {name} in {content}; fill it in, or delete the row")
        start, end = (self._seconds(name, named.get(name, "")) for name in ("start", "end"))
        if end is not None and end <= (start or 0):
            raise ValueError(
                f"the end, {end:g} s, is not after the start, {start or 0:g} s; "
                "count both from the start of the file"
            )
        label = unicodedata.normalize("NFC", named["label"])
        group, split = (self._optional(named.get(name, "")) for name in ("group", "split"))
        return Row(self._resolved(named["path"]), label, group, split.lower(), start, end)

    def notes(self) -> list[str]:
        notes = []
        if unused := [heading for heading in self._headings if heading and heading not in COLUMNS]:
            notes.append(
                f"{self._path}: columns that are not used: {', '.join(map(_quoted, unused[:20]))} "
                f"(the known ones are {', '.join(COLUMNS)})"
            )
        if self._placeholders:
            shown = ", ".join(map(repr, sorted(self._placeholders)))
            notes.append(f"{self._path}: a group or split of {shown} is taken for an empty cell")
        return notes

    def _optional(self, cell: str) -> str:
        if cell in _MISSING:
            self._placeholders.add(cell)
            return ""
        return unicodedata.normalize("NFKC", cell)

    def _resolved(self, cell: str) -> str:
        # Strings, not Paths: a million rows take a fifth of the time, and names stay as typed.
        if cell.startswith("~/"):
            cell = os.path.expanduser(cell)  # noqa: PTH111
        path = os.path.join(self._folder, cell)  # noqa: PTH118
        if "\\" in cell and not os.path.exists(path):  # noqa: PTH110
            return os.path.join(self._folder, cell.replace("\\", "/"))  # noqa: PTH118
        return path

    def _seconds(self, name: str, cell: str) -> float | None:
        if not cell or cell in _MISSING:
            return None
        grouped = _GROUPED.fullmatch(cell)
        if match := _TIME.fullmatch(cell.replace(grouped[1], "") if grouped else cell):
            hours, minutes, number = match.groups()
            self._check_decimal_mark(name, number)
            with suppress(ValueError):
                seconds = 60 * (60 * int(hours or 0) + int(minutes or 0))
                if (total := seconds + float(number.replace(",", "."))) <= MAX_SECONDS:
                    return total
        raise ValueError(f"the {name} {_quoted(cell)} is not a time; write 83.5 or 1:23.5")

    def _check_decimal_mark(self, name: str, number: str) -> None:
        if match := _MAYBE_THOUSANDS.fullmatch(number):
            usual = self._decimal_mark if self._mark_is_known or match[1] == "," else "."
            if match[1] != usual:
                raise ValueError(
                    f"the {name} {number!r} may have a decimal mark or a thousands mark; write "
                    f"{number.replace(',', '.')}0 or {number.replace(match[1], '')}"
                )
        elif mark := next((mark for mark in ",." if mark in number), None):
            self._decimal_mark, self._mark_is_known = mark, True
