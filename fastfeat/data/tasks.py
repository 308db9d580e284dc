"""From rows to a data set: choosing the task, and giving each clip the label that it takes."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

from fastfeat.audio.reading import Excerpt
from fastfeat.data.dataset import Dataset
from fastfeat.data.durations import duration
from fastfeat.data.events import Event
from fastfeat.data.rows import PLACEHOLDERS, Listing, Options, Row, counted, quoted
from fastfeat.data.tags import TAGGED_SHARE, split_at, split_tags
from fastfeat.errors import DataError

UNNAMED_EVENT = "event"
_NOTHING = PLACEHOLDERS | {""}

Files = dict[str, int]  # a number for each path, which all the names of one file share


def as_dataset(source: str, listing: Listing, options: Options) -> Dataset:
    """Return the data set that the rows make under the given task, or the one that they show."""
    rows, notes, task = listing.rows, list(listing.notes), listing.task
    files = _numbered(row.path for row in rows)
    groups = _file_groups(rows, files)
    if task is None:
        task = _chosen_task(rows, files, notes)
    is_timed = any(row.start is not None or row.end is not None for row in rows)

    labels: list[Any]
    if task == "events" and (is_timed or not any(row.label for row in rows)):
        recordings = _gathered(source, rows, (files[row.path] for row in rows), options)
        labels = _events(recordings, notes)
        rows = [same[0]._replace(start=None, end=None) for same in recordings]
        names = {event.label for events in labels for event in events}
    elif task == "tags":
        distinct = {row.label for row in rows}
        tags = split_tags(distinct) if listing.task else {x: split_at(x, ";") for x in distinct}
        clips = _gathered(source, rows, _clip_keys(rows, files), options)
        labels = [
            tuple(sorted({tag for row in same for tag in tags[row.label]}))
            if len(same) > 1
            else tags[same[0].label]
            for same in clips
        ]
        rows = [same[0] for same in clips]
        names = set().union(*tags.values())
        whole = sorted(quoted(name) for name in names if re.search("[,|]", name))
        notes += counted("tags that hold a comma or a bar, and are kept whole", whole)
    else:
        notes += counted("rows with no label, left out", [r.path for r in rows if not r.label])
        rows = [row for row in rows if row.label]
        labels = [row.label for row in rows]
        names = set(labels)
        if not options.task and task == "classes":
            notes += _other_readings(
                rows, names if listing.task else {x for x in names if ";" not in x}
            )
    if not rows:
        raise DataError(f"{source}: no row can be used, as each has an error or no label")

    repeated = _repeated(rows, files)
    for first, *_ in repeated:
        groups.setdefault(files[first.path], first.path)
    return Dataset(
        [
            r.path if not r.start and r.end is None else Excerpt(r.path, r.start, r.end)
            for r in rows
        ],
        labels,
        [groups.get(files[row.path]) for row in rows],
        [row.split for row in rows],
        [row.fold for row in rows],
        task,
        notes + _doubts(names, repeated),
    )


def _numbered(paths: Iterable[str]) -> Files:
    numbers: dict[Hashable, int] = {}
    return {p: numbers.setdefault(_identity(p), len(numbers)) for p in dict.fromkeys(paths)}


def _identity(path: str) -> Hashable:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return os.path.normpath(path)
    return status.st_dev, status.st_ino or os.path.realpath(path)  # some mounts number no inodes


def _clip_keys(rows: list[Row], files: Files) -> list[Hashable]:
    return [(files[row.path], row.start or 0, row.end) for row in rows]


def _file_groups(rows: list[Row], files: Files) -> dict[int, Hashable]:
    """Return the group of each file that has one. Groups that share a file become one."""
    groups: dict[int, Any] = {}
    links = {
        (first, row.group)
        for row in rows
        if row.group and (first := groups.setdefault(files[row.path], row.group)) != row.group
    }
    if not links:
        return groups
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and seldom needed

    linked = DisjointSet(group for link in links for group in link)
    for link in links:
        linked.merge(*link)
    names: dict[str, str] = {}
    for subset in linked.subsets():
        names.update(dict.fromkeys(subset, min(subset)))
    return {file: names.get(group, group) for file, group in groups.items()}


def _chosen_task(rows: list[Row], files: Files, notes: list[str]) -> str:
    """Choose tags if enough clips have several labels, in one cell or in a row for each."""
    lists = {x for x in {row.label for row in rows} if len(split_at(x, ";")) > 1}
    first: dict[Hashable, str] = {}
    keys = _clip_keys(rows, files)
    several = {
        key: row.path
        for key, row in zip(keys, rows, strict=True)
        if row.label and (first.setdefault(key, row.label) != row.label or row.label in lists)
    }
    if not several:
        return "classes"
    (found,) = counted("clips with several labels", list(several.values()))
    if len(several) / len(set(keys)) >= TAGGED_SHARE:
        notes.append(f"{found}, so the task is tags; --task classes makes each cell one class")
        return "tags"
    notes.append(f"{found}; each cell is taken for one class, but --task tags reads them as tags")
    return "classes"


def _other_readings(rows: list[Row], labels: Collection[str]) -> list[str]:
    """Name the tasks that the rows also fit, where classes were not asked for."""
    notes = []
    lists = sorted(x for x, tags in split_tags(labels).items() if len(tags) > 1)
    for found in counted("labels that could be lists", list(map(quoted, lists))):
        notes.append(f"{found}; each is taken for one class, but --task tags reads them as tags")
    if sum(row.end is not None for row in rows) > len({r.path for r in rows if r.end is not None}):
        notes.append(
            "each row with times is taken for a clip of one class; "
            "--task events learns to find them in whole recordings"
        )
    return notes


def _gathered(
    source: str, rows: list[Row], keys: Iterable[Hashable], options: Options
) -> list[list[Row]]:
    """Return the rows of each key. The first of them has the split and the fold of all."""
    by_key = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        by_key[key].append(row)
    for same in by_key.values():
        for role in ("split", "fold") if len(same) > 1 else ():
            names: list[Any] = sorted({getattr(row, role) for row in same} - {""})
            if len(names) > 1:
                raise DataError(
                    f"{source}: the rows of {same[0].path} are in the {role}s {quoted(names[0])} "
                    f"and {quoted(names[1])}, but make one clip; give them one {role}, or "
                    f"{options.again(**{role: ''})}"
                )
            if names:
                same[0] = same[0]._replace(**{role: names[0]})
    return list(by_key.values())


def _events(recordings: list[list[Row]], notes: list[str]) -> list[list[Event]]:
    """Return the events of each recording in order. A row with no times and no label has none."""
    marks = [
        [r for r in same if r.start is not None or r.end is not None or r.label not in _NOTHING]
        for same in recordings
    ]
    unnamed = [row.path for same in marks for row in same if not row.label]
    default = UNNAMED_EVENT if len(unnamed) == sum(map(len, marks)) else ""
    if default and unnamed:
        notes.append(f"no event has a label, so each is called {default!r}")
    else:
        notes += counted("events with no label, left out", unnamed)
    open_ended = [row.path for same in marks for row in same if row.label and row.end is None]
    notes += counted("events with no end, which last until their recording ends", open_ended)
    lengths = {path: duration(path) or duration(path, decode=True) or 0 for path in set(open_ended)}
    events = []
    for same in marks:
        spans = {
            (start, max(start, lengths.get(row.path, 0)) if row.end is None else row.end, label)
            for row in same
            if (label := row.label or default)
            for start in [row.start or 0.0]
        }
        events.append([Event(*span) for span in sorted(spans)])
    return events


def _repeated(rows: list[Row], files: Files) -> list[list[Row]]:
    """Return the rows of each file that has several."""
    counts = Counter(files[row.path] for row in rows)
    by_file = defaultdict(list)
    for row in rows if len(counts) < len(rows) else ():
        if counts[file := files[row.path]] > 1:
            by_file[file].append(row)
    return list(by_file.values())


def _doubts(labels: Collection[str], repeated: Sequence[list[Row]]) -> list[str]:
    """Return notes on what is allowed, but is more often a slip."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[" ".join(label.casefold().split())].append(repr(label))
    findings = {
        "labels that differ only in case or spacing, and are kept apart": [
            " and ".join(alike[:2]) for alike in spellings.values() if len(alike) > 1
        ],
        "files that are in several splits, which flatters the scores": [
            same[0].path for same in repeated if len({row.split for row in same} - {""}) > 1
        ],
        "files with the same audio listed more than once": [
            same[0].path
            for same in repeated
            if len({(row.start or 0, row.end) for row in same}) < len(same)
        ],
    }
    return [note for what, cases in findings.items() for note in counted(what, cases)]
