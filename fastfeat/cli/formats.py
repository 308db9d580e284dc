"""Predictions as a table, CSV or JSON lines, each row written as soon as it is ready."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.cli.terminal import printable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_WIDEST_PATH = 60


@dataclass
class Printer:
    """Writes a header, then a row for each clip or stretch."""

    classes: Sequence[Any]
    paths: Sequence[str]
    top: int
    min_probability: float
    has_times: bool

    def header(self) -> None:
        pass

    def result(self, path: str, times: Sequence[float], probabilities: NDArray[Any]) -> None:
        raise NotImplementedError

    def error(self, path: str, reason: str) -> None:
        pass

    def columns(self) -> list[str]:
        ranks = ["", *(f"_{rank}" for rank in range(2, self.top + 1))]
        ranked = [name + rank for rank in ranks for name in ("label", "probability")]
        return ["path", *(["start", "end"] if self.has_times else []), *ranked]

    def ranked(self, probabilities: NDArray[Any]) -> list[tuple[Any, float | None]]:
        """Return the top labels; None for one that is doubtful, and for both if it is silent."""
        if np.isnan(probabilities[0]):
            return [(None, None)] * self.top
        best = np.argsort(-probabilities, kind="stable")[: self.top]
        shares = probabilities[best].tolist()
        return [
            (self.classes[index] if share >= self.min_probability else None, share)
            for index, share in zip(best, shares, strict=True)
        ]

    def cells(self, times: Sequence[float], probabilities: NDArray[Any], digits: int) -> list[str]:
        cells = [f"{time:.{min(digits, 3)}f}" for time in times]
        for label, share in self.ranked(probabilities):
            cells.append("" if label is None else str(label))
            cells.append("" if share is None else f"{share:.{digits}f}")
        return cells


class Table(Printer):
    def header(self) -> None:
        longest = max(len(printable(path)) for path in self.paths)
        label = max(len(printable(label)) for label in self.classes)
        widths = [min(longest, _WIDEST_PATH), *[8] * 2 * self.has_times, *[label, 0] * self.top]
        self._widths = list(map(max, widths, map(len, self.columns())))
        self._print(self.columns())

    def result(self, path: str, times: Sequence[float], probabilities: NDArray[Any]) -> None:
        self._print([path, *self.cells(times, probabilities, 2)])

    def _print(self, cells: list[str]) -> None:
        padded = map(str.ljust, map(printable, cells), self._widths)
        print("  ".join(padded).rstrip(), flush=True)


class Csv(Printer):
    def header(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="surrogateescape")  # a file's name keeps its bytes
        self._print([*self.columns(), "error"])

    def result(self, path: str, times: Sequence[float], probabilities: NDArray[Any]) -> None:
        self._print([path, *self.cells(times, probabilities, 4), ""])

    def error(self, path: str, reason: str) -> None:
        self._print([path, *[""] * (len(self.columns()) - 1), reason])

    def _print(self, cells: list[str]) -> None:
        # A spreadsheet would run "=1+1". Behind "./" a path is text, and is still the same path.
        path, *rest = map(printable, cells) if sys.stdout.isatty() else cells
        rest = [f"'{c}" if _FORMULA.match(c) and not _NUMBER.fullmatch(c) else c for c in rest]
        line = io.StringIO()
        csv.writer(line).writerow([f"./{path}" if _FORMULA.match(path) else path, *rest])
        print(line.getvalue().removesuffix("\r\n"), flush=True)


class JsonLines(Printer):
    def result(self, path: str, times: Sequence[float], probabilities: NDArray[Any]) -> None:
        label, share = self.ranked(probabilities)[0]
        every = (
            {} if share is None else dict(zip(self.classes, probabilities.tolist(), strict=True))
        )
        when = dict(zip(("start", "end"), times, strict=False))
        line = {"path": path, **when, "label": label, "probability": share, "probabilities": every}
        print(json.dumps(line), flush=True)

    def error(self, path: str, reason: str) -> None:
        print(json.dumps({"path": path, "error": reason}), flush=True)


PRINTERS: dict[str, type[Printer]] = {"table": Table, "csv": Csv, "jsonl": JsonLines}
