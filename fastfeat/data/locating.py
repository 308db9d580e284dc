"""Finding the audio that a table names, when it is not where the table's paths say."""

# Strings, not Paths: a million rows take a fifth of the time, and names stay as typed.
# ruff: noqa: PTH100, PTH110, PTH111, PTH113, PTH118, PTH122

from __future__ import annotations

import math
import os
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import TypeVar

from fastfeat.data.folders import files_within, is_audio, subfolders
from fastfeat.data.rows import again, quoted
from fastfeat.errors import DataError

Item = TypeVar("Item")

SEARCH_LEVELS = 5  # a manifest may lie in a home folder, all of which would take long to search

_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]")


def locate(
    source: str,
    folder: str,
    names: Iterable[str],
    audio: str | None,
    *,
    also: Sequence[str] = (),
    movable: bool = False,
) -> tuple[dict[str, str], list[str]]:
    """Return a path for each name in the table `source`, and a note if they are not as written.

    Names count from `audio`, or else from `folder`. If most are not there, they are tried from the
    folders in `also`, and then sought by name. The folders in a name must match too, unless
    `audio` is given or the name is absolute or `movable`. A name that is not found keeps its path,
    so that it is reported like any unreadable file.
    """
    distinct = list(dict.fromkeys(names))
    probes, home = some(distinct, 1000), audio or folder
    exact = {}
    if audio or movable:
        usable = [name for name in distinct if not (audio and _ABSOLUTE.match(name))]
        exact = {name: path for name in usable if os.path.isfile(path := _joined(home, name))}
    else:
        for base in (folder, *also):
            if 2 * sum(os.path.isfile(_joined(base, name)) for name in probes) >= len(probes):
                notes = [f"{source}: its paths count from {base or os.curdir}"] * (base != folder)
                return {name: _joined(base, name) for name in distinct}, notes
    if len(exact) == len(distinct):
        return exact, []

    sought = []
    for roots in [[audio]] if audio else ([folder or os.curdir], _audio_folders_near(folder)):
        sought += roots
        files = _audio_in(roots, math.inf if audio else SEARCH_LEVELS + _deepest(probes))
        found = _matched(source, distinct, files, exact, home, bool(audio) or movable)
        if 2 * len(found) >= len(distinct):
            paths = {name: found.get(name) or _joined(home, name) for name in distinct}
            moved = (path for name, path in found.items() if not _is_at(path, home, name))
            notes = [f"{source}: audio found by name, such as {x}" for x in islice(moved, 1)]
            return paths, notes

    lost = next((n for n in probes if not os.path.isfile(_joined(home, n))), probes[0])
    offer = None if audio else _likely_folder(source, folder, probes)
    raise DataError(
        f"{source}: most of the audio that it names is missing, such as {quoted(lost)}; it was "
        f"sought in and under {', '.join(sought)}; "
        + (
            f"to use the files of the same names nearby, {again('--audio', offer)}"
            if offer
            else "give the folder that holds it with --audio DIR"
        )
    )


def some(items: Sequence[Item], count: int) -> Sequence[Item]:
    """Return up to `count` items from all over a list, the same ones each time."""
    return items if len(items) <= count else random.Random(0).sample(items, count)


def above(folder: str) -> str:
    """Return the folder that holds this one."""
    return os.path.normpath(os.path.join(folder, os.pardir))


def _joined(folder: str, name: str) -> str:
    if name.startswith("~/"):
        name = os.path.expanduser(name)
    path = os.path.join(folder, name)
    if "\\" in name and not os.path.exists(path):
        return os.path.join(folder, name.replace("\\", "/"))
    return path


def _audio_folders_near(folder: str) -> list[str]:
    """Return folders such as `../audio`, `../dev_audio` or else `../../audio`."""
    for parent in (above(folder), above(above(folder))):
        if found := [entry.path for entry in subfolders(parent) if "audio" in entry.name.lower()]:
            return [os.path.normpath(path) for path in found]
    return []


def _parts(path: str) -> list[str]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def _deepest(names: Sequence[str]) -> int:
    return max(0 if _ABSOLUTE.match(name) else len(_parts(name)) - 1 for name in names)


def _is_at(path: str, folder: str, name: str) -> bool:
    """Tell whether a file is where a name says, but for its extension."""
    return _parts(_joined(folder, name)) in (_parts(path), _parts(os.path.splitext(path)[0]))


def _likely_folder(source: str, folder: str, names: Sequence[str]) -> str | None:
    """Return a folder beside the table's own that has most of the names."""
    with suppress(DataError):
        found = _matched(source, names, _audio_in([above(folder)], 2), {}, folder, movable=True)
        if 2 * len(found) > len(names):
            return os.path.commonpath([above(path) for path in found.values()]) or os.curdir
    return None


def _audio_in(roots: list[str], levels: float) -> dict[str, str]:
    """Return the absolute path of each audio file under the roots."""
    files = {}
    for root in roots:
        whole = os.path.abspath(root) + "/"
        for path in filter(is_audio, files_within(root, levels)):
            files[path.removeprefix(os.curdir + os.sep)] = whole + path[len(root) :]
    return files


def _matched(
    source: str,
    names: Sequence[str],
    files: dict[str, str],
    exact: dict[str, str],
    home: str,
    movable: bool,
) -> dict[str, str]:
    """Match names to files by the last parts of their paths, with or without the extension.

    All the names in one folder match to the same depth, and a file goes to its deepest match, so
    that a missing dog/1.wav is not taken for cat/1.wav.
    """

    @cache
    def by_ending(depth: int) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for path, whole in files.items():
            ending = "/".join(_parts(whole)[-depth:])
            endings[ending].append(path)
            endings[ending.rpartition(".")[0]].append(path)
        return endings

    by_folder = defaultdict(list)
    for name in names:
        *folders, last = _parts(name) or [""]
        by_folder[bool(_ABSOLUTE.match(name)), tuple(folders)].append((name, last))
    matches = []
    for (is_absolute, parents), members in by_folder.items():
        for skipped in range(len(parents) + 1 if movable or is_absolute else 1):
            prefix = "".join(f"{part}/" for part in parents[skipped:])
            endings = by_ending(depth := len(parents) - skipped + 1)
            if hits := [(n, endings[prefix + x]) for n, x in members if prefix + x in endings]:
                matches += [(depth, name, parents, paths) for name, paths in hits]
                break

    found = dict(exact)
    claims: dict[str, tuple[int, str, tuple[str, ...]]] = {}
    for depth, name, parents, paths in sorted(matches, key=lambda match: -match[0]):
        path = exact.get(name) or _only(source, name, paths, home)
        file = os.path.normpath(path)
        deepest, rival, rival_parents = claims.setdefault(file, (depth, name, parents))
        if depth == deepest and parents != rival_parents:
            raise DataError(
                f"{source}: both {rival} and {name} could be the file {path}; "
                "keep the audio in the folders that these name"
            )
        if depth == deepest:
            found[name] = path
    return found


def _only(source: str, name: str, paths: list[str], home: str) -> str:
    """Return the one file that a name fits, or the one at exactly that place."""
    if len(paths) > 1:
        paths = [path for path in paths if _is_at(path, home, name)] or paths
    if len(paths) > 1:
        raise DataError(
            f"{source}: two files fit the name {quoted(name)}, {paths[0]} and {paths[1]}; rename "
            "one, write the whole path, or give the folder of the right one with --audio DIR"
        )
    return paths[0]
