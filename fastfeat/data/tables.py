"""Cells under headings, from CSV as people type and spreadsheets save it, or from JSON lines."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fastfeat.data.rows import quoted
from fastfeat.errors import DataError

MAX_BYTES = 2**28
MAX_ROWS = 1_000_000
MAX_TITLE_LINES = 100

_DELIMITERS = ",;\t|"
_PADDING = " \t\r\n\xa0\u200b\u202f\u3000\ufeff"
_HEADING = re.compile(r"#? ?(.*?)[ _]?(?:[(\[](?:s|secs?|seconds)[)\]])?", re.DOTALL)


@dataclass(frozen=True)
class Table:
    """The records of one file. Each has a cell for each heading, and starts on one of `lines`."""

    path: str
    titles: list[str]  # the headings as they are written
    records: list[tuple[str, ...]]
    lines: list[int]
    delimiter: str = ","

    @property
    def headings(self) -> list[str]:
        return [heading(title) for title in self.titles]

    def cells(self, place: int | None) -> list[str]:
        """Return a column without its padding. No column is one of empty cells."""
        if place is None:
            return [""] * len(self.records)
        return [record[place].strip(_PADDING) for record in self.records]

    def error(self, index: int, problem: str) -> DataError:
        """Return the error for a problem with one record."""
        return DataError(f"{self.path}, line {self.lines[index]}: {problem}")


def heading(title: str) -> str:
    """Return the form in which headings are compared: `Begin Time (s)` is `begin_time`."""
    match = _HEADING.fullmatch(unicodedata.normalize("NFKC", title.strip(_PADDING)).casefold())
    return re.sub(r"[\s_-]+", "_", match[1]) if match else title


def read_text(path: str) -> str:
    """Return the text of a UTF-8 file."""
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise DataError(f"{path}: over the limit of {MAX_BYTES >> 20} MB for a manifest")
            text = file.read().decode("utf-8-sig")
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0"))
    except OSError as error:
        raise DataError(f"{path}: {os.strerror(error.errno or 0).lower()}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start)
    raise DataError(f'{path}, line {line + 1}: not UTF-8 text; save the file as "CSV UTF-8"')


def first_lines(path: str) -> str | None:
    """Return the start of a file that may be anything, or None if it cannot be read."""
    with suppress(OSError):
        if Path(path).is_file():  # opening a pipe would wait for ever
            with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(4096)
    return None


def first_headings(path: str) -> list[str]:
    """Return roughly the headings or JSON keys in the first line of a file."""
    line = (first_lines(path) or "").lstrip().partition("\n")[0]
    return [heading(word) for word in re.split(f'[{_DELIMITERS}"]', line)]


def parse_table(path: str, text: str, known: Callable[[list[str]], int]) -> Table:
    """Split a file's text. `known` rates headings: 2 for a sure header, 1 for a likely one."""
    if re.match(r'\s*\{\s*"', text):
        return _json_lines(path, text)
    header_line, delimiter, titles = _find_header(path, text, known)
    headings = [heading(title) for title in titles]
    width = len(titles)
    lines = islice(io.StringIO(text, newline=""), header_line, None)
    if delimiter == "\t" and titles[0] == "Selection":
        lines = map(_with_quotes_escaped, lines)  # type: ignore[assignment]
    table = Table(path, titles, [], [], delimiter)
    last = titles[-1].casefold()
    for line, cells in _records(path, lines, delimiter, header_line):
        if len(cells) != width:
            if "".join(cells[width:]).strip(_PADDING):
                raise DataError(
                    f"{path}, line {line}: more cells than the header's {width}; name the extra "
                    f"column, or put quotes around a cell that holds {delimiter!r}"
                )
            cells = (cells + [""] * width)[:width]
        if cells[-1].strip(_PADDING).casefold() == last and list(map(heading, cells)) == headings:
            continue  # the header of a second, pasted table
        table.records.append(tuple(cells))
        table.lines.append(line)
        check_length(path, len(table.lines))
    return table


def check_length(path: str, rows: int) -> None:
    """Refuse a table that is past the limit."""
    if rows > MAX_ROWS:
        raise DataError(f"{path}: over the limit of {MAX_ROWS:,} rows; split it up")


def listed(titles: Sequence[str]) -> str:
    """Return the first headings as a message shows them."""
    named = [title for title in titles if title]
    return ", ".join(map(quoted, named[:20])) + (", ..." if len(named) > 20 else "")


def _find_header(
    path: str, text: str, known: Callable[[list[str]], int]
) -> tuple[int, str, list[str]]:
    """Return the first sure header, whatever separates its cells, or else the likeliest."""
    best: tuple[tuple[int, int], int, str, list[str]] = ((0, 0), 0, "", [])
    for number, line in enumerate(islice(io.StringIO(text, newline=""), MAX_TITLE_LINES + 1), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                titles = [cell.strip(_PADDING) for cell in cells]
                rating = known([heading(title) for title in titles]), sum(map(bool, titles))
                if rating > best[0]:
                    best = rating, number, delimiter, titles
        if best[0][0] == 2:
            break
    _, number, delimiter, titles = best
    if not titles:
        raise DataError(f"{path}: it is empty; start the manifest with a line such as path,label")
    while not titles[-1]:
        titles.pop()
    return number, delimiter, titles


def _with_quotes_escaped(line: str) -> str:
    """Raven writes a note such as `"chip" call` as it was typed, which is not valid CSV."""
    return re.sub(
        r'(?<=\t)"(?![^\t]*"(?:[\t\r\n]|$))[^\t\r\n]*',
        lambda cell: '"' + cell[0].replace('"', '""') + '"',
        line,
    )


def _records(
    path: str, lines: Iterator[str], delimiter: str, header_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each record starts, and its cells; not empty rows or comments."""
    # Not being strict would let one open quote swallow all the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            first = cells[0].strip(_PADDING) if cells else ""
            is_text = first and not first.startswith(("#", "```"))
            if is_text or "".join(cells[1:]).strip(_PADDING):
                yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: not valid CSV ({error}); close the quotes around a cell, "
            "and double any quote within it"
        ) from error


def _json_lines(path: str, text: str) -> Table:
    objects: dict[int, dict[str, str]] = {}
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if line.strip():
            try:
                objects[number] = {key: _json_cell(x) for key, x in json.loads(line).items()}
            except (ValueError, AttributeError, RecursionError) as error:
                raise DataError(
                    f"{path}, line {number}: not a JSON object; write one object on each line"
                ) from error
            check_length(path, len(objects))
    titles = list(dict.fromkeys(key for fields in objects.values() for key in fields))
    records = [tuple(fields.get(title, "") for title in titles) for fields in objects.values()]
    return Table(path, titles, records, list(objects))


def _json_cell(value: Any) -> str:
    if isinstance(value, list):
        return ";".join(map(_json_cell, value))
    return "" if value is None or isinstance(value, dict) else str(value)
