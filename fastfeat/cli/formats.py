"""Predictions as a table, CSV or JSON lines, each row written as soon as it is ready."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fastfeat.cli.terminal import printable
from fastfeat.data.events import Event
from fastfeat.model.classes import Answer
from fastfeat.model.model import Model
from fastfeat.model.tags import TagHead

Record = dict[str, Any]  # a row's cells, by the name of their column

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
WIDEST_PATH = 60
EVENT_COLUMNS = ["path", "start", "end", "label", "probability"]


def as_text(cell: str) -> str:
    """Return a cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _as_path(cell: str) -> str:
    # Behind "./" a spreadsheet takes it for text, and it is still the same path.
    return f"./{cell}" if _FORMULA.match(cell) else cell


def event_record(path: str, event: Event) -> Record:
    """Return the cells of an event."""
    return {"path": path, **asdict(event)}


@dataclass(frozen=True)
class Labelling:
    """Which labels an answer shows."""

    model: Model
    top: int
    min_probability: float | None
    min_familiarity: float

    def is_refused(self, answer: Answer) -> bool:
        """Tell whether the clip is too unfamiliar to get a label."""
        return answer.familiarity is not None and bool(answer.familiarity < self.min_familiarity)

    def record(self, answer: Answer) -> Record:
        """Return the cells. A doubtful or refused label is None, and so is all for silence."""
        head, shares, least = self.model.labeller, answer.probabilities, self.min_probability
        classes, has_sound = head.classes.tolist(), not np.isnan(shares[0])
        ranked, record = np.argsort(-shares, kind="stable"), dict[str, Any]()
        if isinstance(head, TagHead):
            is_given = shares >= (head.thresholds if least is None else least)
            record["labels"] = [classes[index] for index in ranked if is_given[index]]
        else:
            for rank, index in enumerate(ranked[: self.top], 1):
                suffix = f"_{rank}" if rank > 1 else ""
                is_shown = shares[index] >= (least or 0) and not self.is_refused(answer)
                record[f"label{suffix}"] = classes[index] if is_shown else None
                record[f"probability{suffix}"] = float(shares[index]) if has_sound else None
        every = zip(classes, shares.tolist(), strict=True)
        record["probabilities"] = dict(every) if has_sound else {}
        if answer.familiarity is not None:
            record["familiarity"] = float(answer.familiarity) if has_sound else None
        return record

    def columns(self) -> list[str]:
        """Return the names of the cells that a table shows."""
        head = self.model.labeller
        record = self.record(head.answer(np.zeros(head.n_values)))
        return [name for name in record if name != "probabilities"]


class Printer:
    """Writes a header, then a row for each clip or stretch."""

    def __init__(self, columns: list[str], paths: Sequence[str], classes: Sequence[Any]) -> None:
        self.columns = columns

    def row(self, record: Record) -> None:
        raise NotImplementedError

    def cells(self, record: Record, digits: int) -> list[str]:
        def text(name: str, cell: Any) -> str:
            if isinstance(cell, float):
                return f"{cell:.{min(digits, 3) if name in ('start', 'end') else digits}f}"
            return ";".join(map(str, cell)) if isinstance(cell, list) else str(cell)

        return ["" if record.get(x) is None else text(x, record[x]) for x in self.columns]


class Table(Printer):
    def __init__(self, columns: list[str], paths: Sequence[str], classes: Sequence[Any]) -> None:
        self.columns = columns
        path, label = (max(len(printable(text)) for text in texts) for texts in (paths, classes))
        widths = {"path": min(path, WIDEST_PATH), "start": 8, "end": 8, "label": label}
        self._widths = [max(len(name), widths.get(name.partition("_")[0], 0)) for name in columns]
        self._print(columns)

    def row(self, record: Record) -> None:
        if "error" not in record:
            self._print(self.cells(record, 2))

    def _print(self, cells: list[str]) -> None:
        padded = map(str.ljust, map(printable, cells), self._widths)
        print("  ".join(padded).rstrip(), flush=True)


class Csv(Printer):
    def __init__(self, columns: list[str], paths: Sequence[str], classes: Sequence[Any]) -> None:
        self.columns = sorted([*columns, "error"], key=lambda name: name == "familiarity")
        self._print(self.columns)

    def row(self, record: Record) -> None:
        self._print(self.cells(record, 4))

    def _print(self, cells: list[str]) -> None:
        shown = map(printable, cells) if sys.stdout.isatty() else cells
        line = io.StringIO()
        csv.writer(line).writerow(
            _as_path(cell) if name in ("path", "query") else as_text(cell)
            for name, cell in zip(self.columns, shown, strict=True)
        )
        print(line.getvalue().removesuffix("\r\n"), flush=True)


class JsonLines(Printer):
    def row(self, record: Record) -> None:
        # Every probability is there, so the further ranks would add nothing.
        print(json.dumps({name: x for name, x in record.items() if "_" not in name}), flush=True)


PRINTERS: dict[str, type[Printer]] = {"table": Table, "csv": Csv, "jsonl": JsonLines}
