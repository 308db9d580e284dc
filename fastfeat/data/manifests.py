"""Manifests: tables that name the audio in each row."""

from __future__ import annotations

import os
import re
from collections import Counter

from fastfeat.data.columns import ANY_LABEL, LABELS, PATHS, RAVEN_LABELS, Columns
from fastfeat.data.durations import check_times_fit
from fastfeat.data.locating import above, locate
from fastfeat.data.rows import ROLES, Listing, Options, Row, again, counted, quoted
from fastfeat.data.tables import Table, listed
from fastfeat.data.tags import TAGGED_SHARE, split_tags
from fastfeat.data.times import Times, check_order, read_times
from fastfeat.errors import DataError

_ESCAPED_FORMULA = re.compile(r"^'(?=\s*[=+\-@])")  # as `predict` guards its CSV


def has_labels(table: Table, options: Options) -> bool:
    """Tell whether a table has a column that is known to hold labels."""
    return "label" in options.columns or not ANY_LABEL.isdisjoint(table.headings)


def read_manifest(table: Table, options: Options) -> Listing:
    """Return the rows of a manifest, with the paths at which their audio is."""
    if not table.records:
        raise DataError(
            f"{table.path}: no rows below the header; add a path and a label for each clip"
        )
    columns = _placed(table, options)
    labels = _labels(columns)
    names = columns.text("path")
    if "" in names:
        index = names.index("")
        content = quoted(table.delimiter.join(table.records[index]))
        raise table.error(index, f"no path in {content}; fill it in, or delete the row")
    starts, ends = _times(columns)
    groups, splits, folds = columns.partitions()

    folder = os.path.dirname(table.path)  # noqa: PTH120
    also = [above(folder)]
    if _is_own_output(columns):
        also.insert(0, "")  # its paths count from where the command ran
        labels = [_ESCAPED_FORMULA.sub("", label) for label in labels]
    failed = columns.names("error")
    usable = [name for name, error in zip(names, failed, strict=True) if not error]
    paths, notes = locate(table.path, folder, usable, options.audio, also=also)
    rows = [
        Row(paths[name], label, group, split, fold, start, end)
        for name, label, group, split, fold, start, end, error in zip(
            names, labels, groups, splits, folds, starts, ends, failed, strict=True
        )
        if not error
    ]
    if "start" not in options.columns and (start := columns.find("start")) is not None:
        shown = [table.titles[place] for place in (start, columns.find("end")) if place is not None]
        way_out = "if the files are already cut, " + options.again(start="", end="")
        check_times_fit(table.path, rows, "under " + " and ".join(map(quoted, shown)), way_out)
    errors = [name for name, error in zip(names, failed, strict=True) if error]
    notes += counted(f"{table.path}: rows with an error, left out", errors)
    return Listing(rows, columns.notes() + notes, options.task)


def _placed(table: Table, options: Options) -> Columns:
    columns = Columns(table, options)
    for role in ("group", "split", "fold", "start", "end"):
        columns.find(role, [role])
    columns.find("path", ["path"], PATHS)
    columns.find("label", ["label"], LABELS, RAVEN_LABELS)
    # By itself, an offset is often where a clip starts.
    if "onset" in columns.headings and ("offset" in columns.headings or options.task == "events"):
        start = columns.find("start", ["onset"])
        if start is not None and columns.headings[start] == "onset":
            columns.find("end", ["offset"])
    if _is_own_output(columns):
        columns.find("error", ["error"])
    if options.task == "events":
        _check_for_unknown_times(columns)
    return columns


def _times(columns: Columns) -> tuple[Times, Times]:
    table, options, start = columns.table, columns.options, columns.find("start")
    try:
        starts, ends = read_times(table, start=start, end=columns.find("end"))
    except DataError as error:
        if start is None or columns.headings[start] != "onset":
            raise
        way_out = f"or if the onset is no time, {options.again(start='', end='')}"
        raise DataError(f"{error}, {way_out}") from error
    check_order(table, starts, ends, options.task)
    are_moments = options.task == "events" and all(end is None for end in ends)
    return starts, starts if are_moments else ends


def _is_own_output(columns: Columns) -> bool:
    present = set(columns.headings)
    if present & {"probability", "probabilities"}:
        return "path" in present
    return "error" in present and present <= {*ROLES, "labels"}


def _check_for_unknown_times(columns: Columns) -> None:
    """Refuse to read a table as whole examples, or as moments, if it seems to say more."""
    likely: dict[str, str] = {}
    for role, words in {"start": "start|begin|onset", "end": "end|stop|offset"}.items():
        for place in columns.unused() if role not in columns.places else []:
            if re.search(rf"(?:^|_)(?:{words})(?:_|$|time)", columns.headings[place]):
                likely.setdefault(role, columns.table.titles[place])
    if "start" in likely or (likely and columns.find("start") is not None):
        off = ",".join(f"{role}=" for role in likely)
        raise DataError(
            f"{columns.table.path}: the times may be under {listed(list(likely.values()))}; if they"
            f" are not, use --columns {off}, and if they are, {columns.options.again(**likely)}"
        )


def _labels(columns: Columns) -> list[str]:
    """Return the text of each row's label, or raise the one error that says what to choose."""
    path, task = columns.table.path, columns.options.task
    missing = [role for role in ("path", "label") if columns.find(role) is None]
    if "label" in missing:
        is_timed = task == "events" and columns.find("start") is not None
        if is_timed and ("label" in columns.places or not columns.wordy()):
            missing.remove("label")
        elif task in (None, "tags") and missing == ["label"] and (flags := columns.flags()):
            if task == "tags":
                return flags
            if len(columns.flag_places) > 1:
                raise DataError(
                    f"{path}: no label column, but columns of 0 and 1; name the label with "
                    f"--columns label=NAME, or if each is a tag, {again('--task', 'tags')}"
                )
            raise columns.missing(missing, columns.flag_places)
    if missing:
        raise columns.missing(missing)

    labels = columns.labels()
    place = columns.find("label")
    # Under the heading `label`, "rock, pop" is one class unless the task says otherwise.
    if task is None and place is not None and columns.headings[place] != "label":
        counts = Counter(labels)
        lists = [x for x, tags in split_tags(counts).items() if len(tags) > 1 and ";" not in x]
        if sum(counts[label] for label in lists) >= TAGGED_SHARE * len(labels):
            raise DataError(
                f"{path}: a label such as {quoted(lists[0])} could be one class or several tags; "
                f"for one class use --task classes, and for tags {again('--task', 'tags')}"
            )
    return labels
