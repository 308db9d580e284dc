"""Labelled audio, from class folders, a manifest or annotations: telling which one a path is."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fastfeat import checks
from fastfeat.data.annotations import form_of, form_of_file, read_annotations, recording_name
from fastfeat.data.columns import as_table, is_header, is_raven
from fastfeat.data.dataset import Dataset
from fastfeat.data.folders import (
    SPLIT_NAMES,
    files_within,
    find_classes,
    is_audio,
    split_folders,
    split_of,
    subfolders,
)
from fastfeat.data.manifests import has_labels, read_manifest
from fastfeat.data.rows import TASKS, Listing, Options, Row, counted, parse_columns
from fastfeat.data.tables import Table, first_headings, heading, read_text
from fastfeat.data.tasks import as_dataset
from fastfeat.errors import DataError

_METADATA = ("metadata.csv", "metadata.jsonl")  # of Hugging Face's audio folders


def read_dataset(
    path: str | os.PathLike[str],
    columns: Mapping[str, str] | str | None = None,
    audio: str | os.PathLike[str] | None = None,
    *,
    task: str | None = None,
    depth: int = 1,
) -> Dataset:
    """Read a folder of class folders, a manifest, or Raven or Audacity annotations.

    `columns` says which heading holds what, as `{"path": "filename", "start": ""}` or as
    `"path=filename,start="`; an empty name switches a column off. `audio` is a folder in which to
    look for the files. `task` is "classes", "tags" or "events", and by default follows from the
    data. The class folders are `depth` levels down.

    A label is a string under classes, a sorted tuple of strings under tags, and a list of `Event`
    under events; examples of events, which have no times, keep their strings. The result's `notes`
    say what was understood. Where there are two readings, a `DataError` names the option to add.
    """
    path = os.fspath(path)
    options = Options(
        parse_columns(columns),
        None if audio is None else os.fspath(audio),
        None if task is None else checks.choice("task", task, TASKS),
        checks.whole("depth", depth),
    )
    if options.audio is not None and not stat.S_ISDIR(_mode(options.audio)):
        raise DataError(f"{options.audio}: not a folder; --audio takes the folder of the audio")
    mode = _mode(path)
    if stat.S_ISDIR(mode):
        listing = _read_folder(path, options)
    elif stat.S_ISREG(mode) and not is_audio(path):
        listing = _read_file(path, options)
    else:
        raise DataError(f"{path}: not a data set; give a folder of class folders, or a CSV file")
    return as_dataset(path, listing, options)


def _mode(path: str) -> int:
    try:
        return os.stat(path).st_mode  # noqa: PTH116 (Path would turn "" into ".")
    except OSError as error:
        raise DataError(f"{path}: {os.strerror(error.errno or 0).lower()}") from error


def _read_file(path: str, options: Options) -> Listing:
    text = read_text(path)
    form = form_of(text)
    if form is None or (form == "empty" and not path.lower().endswith(".txt")):
        table = as_table(path, text, options)
        if not is_raven(table.headings):
            return read_manifest(table, options)
    return read_annotations(path, os.path.dirname(path), [path], options)  # noqa: PTH120


def _read_folder(folder: str, options: Options) -> Listing:
    tables = _metadata(folder, options)
    if labelled := [table for table in tables if has_labels(table, options)]:
        return _from_metadata(folder, labelled, options)
    try:
        # Correcting a detector's clips may leave a label's folder empty.
        rows, notes, others = find_classes(folder, options.depth, options.task != "events")
        failure = None
    except DataError as error:
        rows, notes, others, failure = [], [], [], error
    classes = {row.label for row in rows}
    has_classes = len(classes) > 1 and not SPLIT_NAMES.issuperset(map(str.lower, classes))
    if tables and not has_classes:
        return _from_metadata(folder, tables, options)

    if failure or any(map(form_of_file, others)):
        files = list(files_within(folder))
        forms = _annotation_forms(files, options)
        marked = [file for file, form in forms.items() if form != "empty"]
        cover_most = 2 * len(forms) > len(rows)
        if options.task == "events":
            are_the_data = bool(marked) or cover_most
        else:
            are_the_data = bool(marked) and (not has_classes or (cover_most and not options.task))
        if are_the_data:
            listing = read_annotations(folder, folder, list(forms), options)
            if has_classes and not options.task:
                listing.notes.append("--task classes makes each subfolder a class instead")
            return _within(folder, listing, files)
        if failure and options.task == "events" and not subfolders(folder):
            label = Path(folder).resolve().name  # one folder of examples is enough for a detector
            if rows := [Row(file, label) for file in files if is_audio(file)]:
                return Listing(rows, [f"{folder}: read as examples of {label!r}"], "events")
        if failure:
            raise _with_manifests(failure, files)
        if not options.task:
            notes += counted("annotations, which only --task events reads", marked)
    if options.columns or options.audio:
        notes.append(f"{folder}: read as class folders, so --columns and --audio do not apply")
    return Listing(rows, notes, options.task or "classes")


def _metadata(folder: str, options: Options) -> list[Table]:
    """Return the metadata of a Hugging Face audio folder: at its top, or in each split."""
    key = heading(options.columns.get("path") or "file_name")
    for parents in ([folder], split_folders(folder)):
        paths = [str(Path(parent, name)) for parent in parents for name in _METADATA]
        if found := [path for path in paths if key in first_headings(path)]:
            return [as_table(path, read_text(path), options) for path in found]
    return []


def _from_metadata(folder: str, tables: list[Table], options: Options) -> Listing:
    parts = [read_manifest(table, options) for table in tables]
    rows = [row for part in parts for row in part.rows]
    notes = [note for part in parts for note in part.notes]
    return _within(folder, Listing(rows, notes, options.task), list(files_within(folder)))


def _annotation_forms(files: list[str], options: Options) -> dict[str, str]:
    """Return the form of each annotation. An empty file is one if audio may have its name."""
    names = {name for f in map(Path, filter(is_audio, files)) for name in (f.name, f.stem)}
    is_elsewhere = options.audio or not names
    return {
        file: form
        for file in files
        if (form := form_of_file(file))
        and (form != "empty" or is_elsewhere or recording_name(Path(file).name) in names)
    }


def _within(folder: str, listing: Listing, files: list[str]) -> Listing:
    """Give rows the split of the folder that they are in, and count the audio that has no row."""
    splits = {row.path: split_of(row.path, folder) for row in listing.rows}
    rows = listing.rows
    if all(splits.values()) and not any(row.split for row in rows):
        rows = [row._replace(split=splits[row.path]) for row in rows]
    listed = set(map(os.path.abspath, splits))
    others = [f for f in files if is_audio(f) and os.path.abspath(f) not in listed]  # noqa: PTH100
    notes = counted("audio files that are not annotated or listed, left out", others)
    return replace(listing, rows=rows, notes=listing.notes + notes)


def _with_manifests(error: DataError, files: list[str]) -> DataError:
    """Point to the manifests in a folder that cannot be read as classes, the largest first."""
    tables = [file for file in files if file.lower().endswith((".csv", ".tsv", ".jsonl"))]
    found = [file for file in tables if is_header(first_headings(file))]
    if not found:
        return error
    found.sort(key=lambda file: -Path(file).stat().st_size)
    return DataError(f"{error}; or in place of the folder, give a manifest: {', '.join(found[:3])}")
