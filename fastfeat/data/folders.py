"""Finding audio files in folders, and classes in a folder of folders."""

from __future__ import annotations

import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastfeat.errors import AudioWarning, DataError

_EXTENSIONS = """
    3gp aac ac3 aif aifc aiff alac amr ape au bwf caf dff dsf flac m4a m4b m4r mka mp2 mp3 mp4 mpc
    mpga oga ogg opus rf64 snd sph spx tta w64 wav wave weba webm wma wv
"""
AUDIO_SUFFIXES = tuple(f".{extension}" for extension in _EXTENSIONS.split())
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def find_audio(paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> Iterator[str]:
    """Yield each named file as it is given, and the audio files under each named folder."""
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        if os.path.isdir(path):  # noqa: PTH112 (Path takes "" for ".", and raises on long names)
            yield from _audio_under(path, _real_parents(path))
        else:
            yield path


def find_classes(root: str, depth: int) -> tuple[list[str], list[str], list[str]]:
    """Return the files in the class folders `depth` levels down, their labels, and notes."""
    classes: list[tuple[str, str, set[str]]] = []
    loose: list[str] = []
    pending = [(root, "", _real_parents(root))]
    while pending:
        folder, label, above = pending.pop()
        inside = above | {os.path.realpath(folder)}
        entries = _entries(folder) if not label or label.count("/") + 1 < depth else []
        children = [e for e in entries if _is_folder(e) and os.path.realpath(e) not in inside]
        if label and not children:  # a class, even if its neighbours are divided further
            classes.append((folder, unicodedata.normalize("NFC", label), above))
            continue
        loose += [entry.path for entry in entries if _is_audio(entry)]
        pending += [(e.path, f"{label}/{e.name}".lstrip("/"), inside) for e in reversed(children)]
    if not classes:
        raise DataError(
            f"{root}: no class folders in it; put the clips of each class in a subfolder of "
            "their own, or list them in a CSV file with the columns path and label"
        )

    files: list[str] = []
    labels: list[str] = []
    nested: list[str] = []
    for folder, label, above in classes:
        found = list(_audio_under(folder, above))
        if not found:
            raise DataError(
                f"{folder}: the class {label!r} has no audio files (such as .wav, .flac or .mp3); "
                "add some, or move the folder away"
            )
        files += found
        labels += [label] * len(found)
        nested += [file for file in found if os.sep in file[len(folder) + 1 :]]
    notes = []
    if loose:
        way_out = "move them into one" + (f", or use --depth {depth - 1}" if depth > 1 else "")
        notes.append(f"audio files outside the class folders, left out: {_some(loose)}; {way_out}")
    if nested:
        notes.append(
            f"audio files in subfolders, counted with the class above them: {_some(nested)}; "
            f"--depth {depth + 1} makes each subfolder a class"
        )
    return files, labels, notes


def _some(files: list[str]) -> str:
    return f"{len(files):,} (such as {files[0]})"


def _real_parents(folder: str) -> set[str]:
    return {str(parent) for parent in Path(os.path.realpath(folder)).parents}


def _audio_under(folder: str, above: set[str]) -> Iterator[str]:
    """Walk in sorted order, entering no folder twice and none of those `above`."""
    seen = above | {os.path.realpath(folder)}
    pending = _entries(folder)[::-1]
    while pending:
        entry = pending.pop()
        if _is_audio(entry):
            yield entry.path
        elif _is_folder(entry) and (real := os.path.realpath(entry)) not in seen:
            seen.add(real)
            pending += _entries(entry.path)[::-1]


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


def _is_audio(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(AUDIO_SUFFIXES) and not _is_folder(entry)
