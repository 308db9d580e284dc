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
    """Return a path for each name in the table `source`, and a note if that took a search.

    Names count from `folder`. If most are not there, they are tried from the folders in `also`,
    and then sought by name. The folders in a name must match, unless it is absolute or `movable`.
    A name that is not found keeps its path, so that it is reported like any unreadable file.
    """
    distinct = list(dict.fromkeys(names))
    probes = some(distinct, 1000)
    for base in (folder, *also) if audio is None or not distinct else ():
        if 2 * sum(os.path.isfile(_joined(base, name)) for name in probes) >= len(probes):
            notes = [f"{source}: its paths count from {base or os.curdir}"] * (base != folder)
            return {name: _joined(base, name) for name in distinct}, notes

    sought = []
    for roots in [[audio]] if audio else ([folder or os.curdir], _audio_folders_near(folder)):
        sought += roots
        found = _search(source, distinct, roots, None if audio else SEARCH_LEVELS, movable)
        if 2 * len(found) >= len(distinct):
            paths = {name: found.get(name) or _joined(audio or folder, name) for name in distinct}
            elsewhere = (n for n, p in found.items() if not p.startswith(_joined(folder, n)))
            notes = [
                f"{source}: the audio was found by name, such as {found[n]}"
                for n in islice(elsewhere, 1)
            ]
            return paths, notes

    way_out = "give the folder that holds it with --audio DIR"
    with suppress(DataError):
        found = {} if audio else _search(source, probes, [above(folder)], 2, movable=True)
        if 2 * len(found) > len(probes):
            likely = os.path.commonpath([os.path.dirname(path) for path in found.values()])  # noqa: PTH120
            way_out = (
                f"there are such files nearby; to use them, {again('--audio', likely or os.curdir)}"
            )
    lost = next((n for n in probes if not os.path.isfile(_joined(audio or folder, n))), probes[0])
    raise DataError(
        f"{source}: most of the audio that it names is missing, such as {quoted(lost)}; it was "
        f"sought in and under {', '.join(sought)}; {way_out}"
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


def _search(
    source: str, names: Sequence[str], roots: list[str], levels: int | None, movable: bool
) -> dict[str, str]:
    """Match names to the files under `roots` by the last parts of their paths.

    With no limit on the `levels`, the one root is the user's own choice.
    """
    is_given = levels is None
    found: dict[str, str] = {}
    by_folder = defaultdict(list)
    for name in names:
        is_absolute = bool(_ABSOLUTE.match(name))
        if is_given and not is_absolute and os.path.isfile(path := _joined(roots[0], name)):
            found[name] = path
        *folders, last = _parts(name) or [""]
        by_folder[is_absolute, tuple(folders)].append((name, last))
    if len(found) == len(names):
        return found
    deepest_name = max((len(f) for is_absolute, f in by_folder if not is_absolute), default=0)
    limit = math.inf if levels is None else levels + deepest_name
    files = {root: list(filter(is_audio, files_within(root, limit))) for root in roots}

    @cache
    def by_ending(length: int) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for root, paths in files.items():
            whole = os.path.abspath(root) + "/"
            for path in paths:
                ending = "/".join(_parts(whole + path[len(root) :])[-length:])
                endings[ending].append(path)
                endings[ending.rpartition(".")[0]].append(path)
        return endings

    # All the names in one folder match to the same depth, and a file goes to its deepest match:
    # a missing dog/1.wav must not be taken for cat/1.wav.
    claims: dict[str, tuple[int, str, object]] = {}
    matches = []
    for (is_absolute, parents), members in by_folder.items():
        for skipped in range(len(parents) + 1 if is_given or movable or is_absolute else 1):
            prefix = "".join(f"{part}/" for part in parents[skipped:])
            endings = by_ending(depth := len(parents) - skipped + 1)
            hits = [(name, endings[prefix + x]) for name, x in members if prefix + x in endings]
            if hits:
                matches += [(depth, name, parents, paths) for name, paths in hits]
                break
    for depth, name, parents, paths in sorted(matches, key=lambda match: -match[0]):
        path = found.get(name) or _only(source, name, paths, roots[0])
        deepest, rival, rival_parents = claims.setdefault(path, (depth, name, parents))
        if depth == deepest and parents != rival_parents:
            raise DataError(
                f"{source}: both {rival} and {name} could be the file {path}; "
                "keep the audio in the folders that these name"
            )
        if depth == deepest:
            found[name] = path
    return found


def _only(source: str, name: str, paths: list[str], root: str) -> str:
    """Return the one file that a name fits, or the one at exactly that place."""
    if len(paths) > 1:
        place = _parts(root) + _parts(name)
        paths = [path for path in paths if _parts(os.path.splitext(path)[0]) == place] or paths
    if len(paths) > 1:
        raise DataError(
            f"{source}: two files fit the name {quoted(name)}, {paths[0]} and {paths[1]}; rename "
            "one, write the whole path, or give the folder of the right one with --audio DIR"
        )
    return paths[0]
