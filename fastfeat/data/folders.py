"""Finding audio files in folders, and classes in a folder of folders."""

from __future__ import annotations

import math
import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastfeat.data.rows import Row, counted
from fastfeat.errors import AudioWarning, DataError

_EXTENSIONS = """
    3gp aac ac3 aif aifc aiff alac amr ape au bwf caf dff dsf flac m4a m4b m4r mka mp2 mp3 mp4 mpc
    mpga oga ogg opus rf64 snd sph spx tta w64 wav wave weba webm wma wv
    avi flv m2ts m4v mkv mov mpeg mpg mts ogv wmv
"""
AUDIO_SUFFIXES = tuple(f".{extension}" for extension in _EXTENSIONS.split())
SPLIT_NAMES = frozenset(
    {"train", "training", "valid", "val", "validation", "dev", "test", "testing", "eval"}
)
_CLUTTER = {".jpg", ".jpeg", ".png", ".gif", ".cue", ".m3u", ".db", ".ini", ".md"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def is_audio(name: str) -> bool:
    """Tell whether a name has the extension of audio or video."""
    return name.lower().endswith(AUDIO_SUFFIXES)


def find_audio(paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> Iterator[str]:
    """Yield each named file as it is given, and the audio files under each named folder."""
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        if os.path.isdir(path):  # noqa: PTH112 (Path takes "" for ".", and raises on long names)
            yield from filter(is_audio, files_within(path))
        else:
            yield path


def files_within(folder: str, levels: float = math.inf) -> Iterator[str]:
    """Yield the files of any kind in a folder, and in up to `levels` of folders below it."""
    return _walk(folder, _real_parents(folder), levels)


def subfolders(folder: str) -> list[os.DirEntry[str]]:
    """Return the folders in a folder."""
    return [entry for entry in _entries(folder) if _is_folder(entry)]


def split_folders(root: str) -> list[str]:
    """Return the folders of `root`, or of a lone `data` in it, that are splits and not classes.

    A train is also a thing that makes a sound, so one such name among others is a class.
    """
    folders = subfolders(root)
    if [entry.name for entry in folders] == ["data"]:
        folders = subfolders(folders[0].path)
    splits = [entry.path for entry in folders if entry.name.lower() in SPLIT_NAMES]
    if len(splits) < len(folders) and sum(bool(subfolders(split)) for split in splits) < 2:
        return []
    return splits


def split_of(path: str, root: str) -> str:
    """Return the split that a file's folders below `root` name, or ""."""
    whole, top = os.path.abspath(path), os.path.abspath(root) + os.sep  # noqa: PTH100
    folders = Path(whole[len(top) :].lower()).parts[:-1] if whole.startswith(top) else ()
    return next((name for name in folders if name in SPLIT_NAMES), "")


def find_classes(
    root: str, depth: int, all_needed: bool = True
) -> tuple[list[Row], list[str], list[str]]:
    """Return the audio in the class folders `depth` levels down, notes, and the other files.

    A class with no audio is an error if `all_needed`.
    """
    splits = split_folders(root)
    notes = []
    if splits and not any(map(subfolders, splits)):
        notes.append(f"{root}: its folders are named like splits, but hold no class folders")
        splits = []
    classes: list[tuple[str, str, str, set[str]]] = []
    loose: list[str] = []
    for top in splits or [root]:
        split = Path(top).name.lower() if splits else ""
        classes += [(split, *found) for found in _class_folders(top, depth, loose)]
    if splits:
        notes.append(f"folders read as splits: {', '.join(Path(top).name for top in splits)}")
        loose += _walk(root, _real_parents(root) | set(map(os.path.realpath, splits)))
    if not classes:
        raise DataError(
            f"{root}: no class folders in it; put the clips of each class in a subfolder of "
            "their own, or list them in a CSV file with the columns path and label"
        )

    rows: list[Row] = []
    nested: list[str] = []
    others = [file for file in loose if not is_audio(file)]
    empty = {}
    for split, folder, label, above in classes:
        files = list(_walk(folder, above))
        found = list(filter(is_audio, files))
        if not found:
            empty[label] = folder, files
        rows += [Row(file, label, split=split) for file in found]
        nested += [file for file in found if os.sep in file[len(folder) + 1 :]]
        others += [file for file in files if not is_audio(file)]
    for label in (
        sorted(empty.keys() - {row.label for row in rows}) if all_needed or not rows else ()
    ):
        folder, files = empty[label]
        there = f", only {kinds}" if (kinds := _by_extension(files)) else ""
        raise DataError(
            f"{folder}: the class {label!r} has no audio files (such as .wav, .flac or .mp3)"
            f"{there}; add some, or move the folder away"
        )

    way_out = "move them into one" + (f", or use --depth {depth - 1}" if depth > 1 else "")
    for note in counted(
        "audio files outside the class folders, left out", [*filter(is_audio, loose)]
    ):
        notes.append(f"{note}; {way_out}")
    for note in counted("audio files in subfolders, counted with the class above them", nested):
        notes.append(f"{note}; --depth {depth + 1} makes each subfolder a class")
    if kinds := _by_extension(others):
        notes.append(f"files passed over for their extension: {kinds}")
    return rows, notes, others


def _class_folders(root: str, depth: int, loose: list[str]) -> Iterator[tuple[str, str, set[str]]]:
    """Yield each class's folder, its label and the folders above it. Other files go in `loose`."""
    pending = [(root, "", _real_parents(root))]
    while pending:
        folder, label, above = pending.pop()
        inside = above | {os.path.realpath(folder)}
        entries = _entries(folder) if not label or label.count("/") + 1 < depth else []
        children = [e for e in entries if _is_folder(e) and os.path.realpath(e) not in inside]
        if label and not children:  # a class, even if its neighbours are divided further
            yield folder, unicodedata.normalize("NFC", label), above
            continue
        loose += [entry.path for entry in entries if not _is_folder(entry)]
        pending += [(e.path, f"{label}/{e.name}".lstrip("/"), inside) for e in reversed(children)]


def _by_extension(files: list[str]) -> str:
    counts = Counter(os.path.splitext(file)[1].lower() for file in files)  # noqa: PTH122
    kinds = [(kind, count) for kind, count in counts.most_common() if kind not in _CLUTTER]
    shown = [f"{count:,} {kind or 'with none'}" for kind, count in kinds[:10]]
    return ", ".join(shown) + (", ..." if len(kinds) > 10 else "")


def _real_parents(folder: str) -> set[str]:
    return {str(parent) for parent in Path(os.path.realpath(folder)).parents}


def _walk(folder: str, above: set[str], levels: float = math.inf) -> Iterator[str]:
    """Yield files in sorted order, entering no folder twice and none of those `above`."""
    seen = above | {os.path.realpath(folder)}
    pending = [iter(_entries(folder))]
    while pending:
        entry = next(pending[-1], None)
        if entry is None:
            pending.pop()
        elif not _is_folder(entry):
            yield entry.path
        elif len(pending) <= levels and (real := os.path.realpath(entry)) not in seen:
            seen.add(real)
            pending.append(iter(_entries(entry.path)))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
    except OSError as error:
        message = f"{folder}: cannot list this folder ({error.strerror}), so it is left out"
        warnings.warn(message, AudioWarning, stacklevel=1)
        return []
    return sorted(shown, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that points to itself
        return False
