"""What every reader is asked, and what it returns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastfeat import checks

TASKS = ("classes", "tags", "events")
ROLES = ("path", "label", "group", "split", "fold", "start", "end", "error")
PLACEHOLDERS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"})


class Row(NamedTuple):
    """One line of a data set. Text is empty, and a time is None, where the line gives none."""

    path: str
    label: str
    group: str = ""
    split: str = ""
    fold: str = ""
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Listing:
    """The rows of a data set, notes on them, and the task if it is given or the form implies it."""

    rows: list[Row]
    notes: list[str]
    task: str | None


@dataclass(frozen=True)
class Options:
    """The user's choices. `columns` maps a role to a heading, or to "" for no column."""

    columns: Mapping[str, str]
    audio: str | None
    task: str | None
    depth: int

    def again(self, **columns: str) -> str:
        """Return the end of a message: the user's `--columns`, with these added."""
        pairs = ",".join(f"{role}={name}" for role, name in {**self.columns, **columns}.items())
        return again("--columns", pairs)


def again(option: str, value: str) -> str:
    """Return the words that end each message that asks for a choice."""
    # Double quotes work in the shells of Windows too.
    shown = value if re.fullmatch(r"[\w=,./:-]+", value) else f'"{value}"'
    return f"run again with {option} {shown}"


def parse_columns(columns: Mapping[str, str] | str | None) -> dict[str, str]:
    """Check a mapping of roles to headings, or the same as text: `path=filename,start=`."""
    wanted = "pairs such as path=filename,label=category"
    if isinstance(columns, str):
        pairs = [pair.split("=", 1) for pair in re.split(r",(?=[^,=]*=)", columns.strip(", "))]
        if columns and any(len(pair) < 2 for pair in pairs):
            checks.refuse("columns", wanted, columns)
        columns = {role.strip().lower(): name for role, name in pairs} if columns else {}
    elif columns is None:
        columns = {}
    if not isinstance(columns, Mapping) or not all(isinstance(n, str) for n in columns.values()):
        checks.refuse("columns", wanted, columns)
    return {checks.choice("each key of columns", k, ROLES): v.strip() for k, v in columns.items()}


def counted(what: str, cases: Sequence[str]) -> list[str]:
    """Return a note that counts the cases and shows the first, or no note if there are none."""
    return [f"{what}: {len(cases):,} (such as {cases[0]})"] if cases else []


def quoted(cell: str) -> str:
    """Return a cell as a message shows it."""
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")
