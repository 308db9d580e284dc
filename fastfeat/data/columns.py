"""Which column of a table holds what: by its heading, or as the user says."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from fastfeat.data.folders import is_audio
from fastfeat.data.rows import PLACEHOLDERS, ROLES, Options, quoted
from fastfeat.data.tables import Table, heading, listed, parse_table
from fastfeat.errors import DataError

PATHS = (
    *("filename", "file_name", "fname", "file", "slice_file_name"),
    *("filepath", "file_path", "audio_path", "audio_filename"),
)
LABELS = (
    *("class", "category", "labels", "primary_label", "scene_label", "event_label"),
    *("event_labels", "tags", "target"),
)
RAVEN_LABELS = ("annotation", "species", "common_name")
ANY_LABEL = frozenset({"label", *LABELS, *RAVEN_LABELS})

_ANY_PATH = frozenset({"path", *PATHS})
_NUMBER = re.compile(r"[-+]?[\d.,:]+(?:[eE][-+]?\d+)?")
_FLAG_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}


def as_table(path: str, text: str, options: Options) -> Table:
    """Split text below the line that looks most like the header of a manifest or Raven table."""
    return parse_table(path, text, partial(_rating, options))


def is_raven(headings: Collection[str]) -> bool:
    """Tell a Raven selection table from a manifest."""
    if "begin_time" not in headings or "end_time" not in headings or "path" in headings:
        return False
    return "selection" in headings or not any(name in headings for name in PATHS)


def is_header(headings: Collection[str]) -> bool:
    """Tell whether headings name both a path and a label."""
    return not (_ANY_PATH.isdisjoint(headings) or ANY_LABEL.isdisjoint(headings))


def _rating(options: Options, headings: list[str]) -> int:
    roles = {heading(name): role for role, name in options.columns.items()}
    present = {roles.get(name, name) for name in headings if name}
    if is_header(present) or is_raven(headings):
        return 2
    return int(len(present) > 1 and not present.isdisjoint({*ROLES, *_ANY_PATH, *ANY_LABEL}))


class Columns:
    """The places of the roles in one table, which are filled as they are asked for."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table = table
        self.options = options
        self.headings = table.headings
        self.places = {role: self._given(role, name) for role, name in options.columns.items()}
        self._placeholders: set[str] = set()
        self.flag_places: list[int] = []

    def find(self, role: str, *tiers: Sequence[str]) -> int | None:
        """Place a role: where the user says, or else under a heading of the first tier with one."""
        if role in self.places:
            return self.places[role]
        free = self.unused()
        if role in ("split", "fold") and (group := self.places.get("group")) is not None:
            free.append(group)  # as after --columns group=fold
        for tier in tiers:
            found = [place for name in tier for place in free if self.headings[place] == name]
            if found:
                self.places[role] = found[0] if len(found) == 1 else self._settled(role, found)
                return self.places[role]
        return None

    def unused(self) -> list[int]:
        """Return the named columns that have no role."""
        taken = {*self.places.values(), *self.flag_places}
        return [place for place, name in enumerate(self.headings) if name and place not in taken]

    def text(self, role: str) -> list[str]:
        """Return the cells of a role."""
        cells = self.table.cells(self.places.get(role))
        if re.search("[\r\n]", "".join(cells)):
            index = next(i for i, cell in enumerate(cells) if "\r" in cell or "\n" in cell)
            raise self.table.error(
                index, f"the {role} runs over several lines; look for a stray quote"
            )
        return cells

    def labels(self) -> list[str]:
        """Return the labels, in one spelling whichever system wrote their accents."""
        return [unicodedata.normalize("NFC", cell) for cell in self.text("label")]

    def names(self, role: str) -> list[str]:
        """Return the groups, splits or folds. `NA` and the like are empty."""
        cells = self.text(role)
        distinct = set(cells)
        self._placeholders |= distinct & PLACEHOLDERS
        plain = {cell: unicodedata.normalize("NFKC", cell) for cell in distinct - PLACEHOLDERS}
        if role == "split":
            plain = {cell: name.lower() for cell, name in plain.items()}
        elif role == "fold":  # pandas writes 1.0 in a column that has a gap
            plain = {cell: re.sub(r"^(\d+)\.0+$", r"\1", name) for cell, name in plain.items()}
        return [plain.get(cell, "") for cell in cells]

    def partitions(self) -> tuple[list[str], list[str], list[str]]:
        """Return the groups, splits and folds. With no group column, each fold is a group."""
        folds = self.names("fold")
        return self.names("group") if "group" in self.places else folds, self.names("split"), folds

    def flags(self) -> list[str] | None:
        """Return a list of tags for each row, as text, if there are columns of 0 and 1."""
        is_set = {}
        for place in self.unused():
            cells = self.table.cells(place)
            value = {cell: _flag_value(cell) for cell in set(cells)}
            if not any(cells) or not set(value.values()) <= {0, 1, None}:
                continue
            odd = [index for index, cell in enumerate(cells) if value[cell] is None]
            if not odd:
                is_set[place] = bytes(value[cell] == 1 for cell in cells)
            elif 2 * len(odd) < sum(map(bool, cells)):  # a slip must not lose a whole tag
                found = f"{quoted(cells[odd[0]])} under {quoted(self.table.titles[place])}"
                raise self.table.error(odd[0], f"{found} is neither 0 nor 1; correct it")
        if not is_set:
            return None
        self.flag_places = list(is_set)
        tags = [unicodedata.normalize("NFC", self.table.titles[place]) for place in is_set]
        rows = zip(*is_set.values(), strict=True)
        return [repr([tag for tag, flag in zip(tags, row, strict=True) if flag]) for row in rows]

    def wordy(self, passed_over: Collection[str] = ()) -> list[int]:
        """Return the unused columns that hold text, those most like labels first."""
        likeness = {}
        for place in self.unused():
            values = set(self.table.cells(place)) - {""}
            if self.headings[place] not in passed_over and not _are_numbers(values):
                likeness[place] = not 1 < len(values) < len(self.table.records)
        return sorted(likeness, key=likeness.__getitem__)

    def missing(self, roles: Sequence[str], offers: Sequence[int] = ()) -> DataError:
        """Return the error for roles that have no column, with the likeliest column for each."""
        table = self.table
        if any(map(is_audio, table.titles)):
            return DataError(
                f"{table.path}: no header (it starts with {listed(table.titles)}); "
                "start the manifest with a line such as path,label"
            )
        free = list(dict.fromkeys([*offers, *self.wordy(), *self.unused()]))
        chosen = {}
        for role in roles:
            if role == "path":  # the column with the most names of audio files
                place = max(sorted(free), key=self._audio_names, default=None)
            else:
                place = next(iter(free), None)
            if place is not None:
                chosen[role] = table.titles[place]
                free.remove(place)
        problem = f"no column is known to hold the {' or the '.join(roles)}"
        if len(chosen) < len(roles):
            way_out = "start the manifest with a line such as path,label"
        else:
            way_out = f"name the right one: for example, {self.options.again(**chosen)}"
        return DataError(f"{table.path}: {problem} (there are {listed(table.titles)}); {way_out}")

    def notes(self) -> list[str]:
        """Say how the columns were understood, where their headings do not."""
        table = self.table
        used = {role: place for role in ROLES if (place := self.places.get(role)) is not None}
        notes = []
        if any(self.headings[place] != role for role, place in used.items()):
            pairs = ", ".join(f"{role}={table.titles[place]}" for role, place in used.items())
            notes.append(f"columns used: {pairs}")
        if self.flag_places:
            notes.append(
                f"columns read as tags: {listed([table.titles[p] for p in self.flag_places])}"
            )
        if "fold" in used and "group" not in self.places:
            notes.append("there is no group column, so each fold is a group")
        if unused := [table.titles[place] for place in self.unused()]:
            notes.append(
                f"columns that are not used: {listed(unused)} "
                f"(--columns makes one the {', '.join(ROLES[:-2])} or end)"
            )
        if self._placeholders:
            shown = ", ".join(map(repr, sorted(self._placeholders)))
            notes.append(f"a group, split or fold of {shown} is taken for an empty cell")
        return [f"{table.path}: {note}" for note in notes]

    def _audio_names(self, place: int) -> int:
        return sum(map(is_audio, self.table.cells(place)))

    def _given(self, role: str, name: str) -> int | None:
        if not name:
            return None
        titles = self.table.titles
        found = [place for place, title in enumerate(titles) if title == name]
        found = found or [p for p, title in enumerate(self.headings) if title == heading(name)]
        if len(found) != 1:
            problem = "two columns are" if found else "no column is"
            raise DataError(
                f"{self.table.path}: {problem} called {quoted(name)}, which --columns gives for "
                f"the {role}; there are {listed(titles)}"
            )
        return found[0]

    def _settled(self, role: str, found: list[int]) -> int:
        """Choose among several columns if it makes no difference which, and refuse otherwise."""
        table = self.table
        names = [self.headings[place] for place in found]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise DataError(f"{table.path}: two columns are called {twice}; rename one")
        filled = {place: cells for place in found if any(cells := table.cells(place))}
        rows = set(zip(*filled.values(), strict=True))
        if role == "label":
            agree = all(len(set(cells)) == len(rows) for cells in filled.values())
        else:
            agree = all(len(set(row)) == 1 for row in rows)
        choices = sorted(filled, key=lambda place: _are_numbers(set(filled[place]))) or found
        if agree:
            return choices[0]
        titles = [table.titles[place] for place in choices]
        raise DataError(
            f"{table.path}: the {role} could be in any of the columns {listed(titles)}, which "
            f"differ; name the right one: for example, {self.options.again(**{role: titles[0]})}"
        )


def _flag_value(cell: str) -> float | None:
    """Return the number that a cell stands for, or None if it is other text."""
    with suppress(ValueError):
        if _NUMBER.fullmatch(cell):
            return float(cell.replace(",", "."))
    return 0 if cell in PLACEHOLDERS else _FLAG_WORDS.get(cell.lower())


def _are_numbers(values: Collection[str]) -> bool:
    return all(_NUMBER.fullmatch(value) for value in values if value and value not in PLACEHOLDERS)
