"""Columns of times, as seconds or on a clock, with either decimal mark."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress

from fastfeat.audio.reading import MAX_SECONDS
from fastfeat.data.rows import PLACEHOLDERS, again, quoted
from fastfeat.data.tables import Table

Times = list[float | None]

_TIME = re.compile(r"(?:(?:(\d{1,6}):)?(\d{1,6}):)?(\+?[\d.,]{1,40}(?:[eE][-+]?\d{1,3})?)\s?s?")
_GROUPED = re.compile(r"\d{1,3}([,. '])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")  # 1,250.25
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def read_times(table: Table, **places: int | None) -> list[Times]:
    """Return the seconds in each named column. An empty cell is None."""
    columns = {name: table.cells(place) for name, place in places.items()}
    if all(re.fullmatch(r"[0-9.]*", "".join(cells)) for cells in columns.values()):
        with suppress(ValueError):  # plain seconds, which are read many times faster
            plain = [[float(cell) if cell else None for cell in c] for c in columns.values()]
            if all(max(filter(None, times), default=0) <= MAX_SECONDS for times in plain):
                return plain

    parts = {cell: _parts(cell) for cell in set().union(*columns.values())}
    numbers = [number for _, number in filter(None, parts.values())]
    sure = "".join(number for number in numbers if not _MAYBE_THOUSANDS.fullmatch(number))
    marks = [mark for mark in ".," if mark in sure]
    if not marks:
        marks = ["," if table.delimiter == ";" and "," in "".join(numbers) else "."]
    seconds: dict[str, float | None] = dict.fromkeys(["", *PLACEHOLDERS])
    for name, cells in columns.items():
        for index, cell in enumerate(cells):
            if cell not in seconds:
                try:
                    seconds[cell] = _seconds(parts[cell], marks)
                except ValueError as error:
                    raise table.error(index, f"the {name} {quoted(cell)} {error}") from error
    return [[seconds[cell] for cell in cells] for cells in columns.values()]


def check_order(table: Table, starts: Times, ends: Times, task: str | None) -> None:
    """Refuse an end that is not after its start, unless it is that of a moment."""
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        start = start or 0
        if end is not None and end <= start:
            problem = f"the end, {end:g} s, is not after the start, {start:g} s"
            if end < start:
                raise table.error(index, f"{problem}; count both from the start of the file")
            if task != "events":
                way_out = f"correct it, or if it marks a moment, {again('--task', 'events')}"
                raise table.error(index, f"{problem}; {way_out}")


def _parts(cell: str) -> tuple[int, str] | None:
    """Return the seconds in the hours and minutes of a time, and the text of the rest."""
    cell = unicodedata.normalize("NFKC", cell)
    grouped = _GROUPED.fullmatch(cell)
    match = _TIME.fullmatch(cell.replace(grouped[1], "") if grouped else cell)
    return (3600 * int(match[1] or 0) + 60 * int(match[2] or 0), match[3]) if match else None


def _seconds(parts: tuple[int, str] | None, decimal_marks: list[str]) -> float:
    if parts:
        whole, number = parts
        doubt = None if whole else _MAYBE_THOUSANDS.fullmatch(number)
        if doubt and doubt[1] not in decimal_marks:
            raise ValueError(
                "may have a decimal mark or a thousands mark; write "
                f"{number.replace(',', '.')}0 or {number.replace(doubt[1], '')}"
            )
        with suppress(ValueError):
            if (total := whole + float(number.replace(",", "."))) <= MAX_SECONDS:
                return total
    raise ValueError("is not a time; write 83.5 or 1:23.5")
