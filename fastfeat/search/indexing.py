"""Make a library, or bring one up to date."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastfeat import checks
from fastfeat.audio.reading import Clip
from fastfeat.data.dataset import Dataset
from fastfeat.errors import DataError
from fastfeat.model.model import Model
from fastfeat.model.projection import (
    MAX_COMPONENTS,
    N_COMPONENTS,
    SAMPLE_ROWS,
    Projection,
    unit,
)
from fastfeat.model.training import Recipe
from fastfeat.parallel.runner import Runner
from fastfeat.search.catalog import UNKNOWN, Catalog, Source
from fastfeat.search.learning import learn_embedder, recipe_of
from fastfeat.search.library import KIND, Library
from fastfeat.search.ranking import Segments
from fastfeat.search.scanning import Scan
from fastfeat.search.vectors import CODE_SCALE, TimedRows, as_codes
from fastfeat.storage import StrPath, blaming, read_model

MAX_SEGMENTS = 4_000_000  # with their paths, they fit in a file
_GROWTH = 3  # a library that learned from little learns again at this many times the size
_ENOUGH = 500, SAMPLE_ROWS  # clips and segments
_PAIRS_TO_CARRY = 500


class _Entry(NamedTuple):
    source: Source
    codes: TimedRows


_Entries = dict[Hashable, _Entry]
_Clips = Mapping[Hashable, tuple[Source, Clip]]


@dataclass(frozen=True)
class Update:
    """A library, and what a run did to it, in clips."""

    library: Library
    read: int
    unchanged: int = 0
    forgotten: int = 0
    missing: int = 0  # but kept, as their drive may only be unmounted
    has_relearned: bool = False


def build(recipe: Recipe, clips: Iterable[Any], runner: Runner) -> Update:
    """Make a library of clips, and of the audio within folders."""
    scan = Scan(clips)
    library, entries = _learned(recipe, scan.clips, scan.next_number, runner)
    return Update(library, len(entries))


def update(library: Library, clips: Iterable[Any], runner: Runner, seed: int = 0) -> Update:
    """Read the clips that are new or changed, and forget those gone from the named folders."""
    scan, segments = Scan(clips, library.n_given), library.segments
    library, entries = replace(library, n_given=scan.next_number), _Entries()
    forgotten = missing = 0
    for number, source in enumerate(library.catalog):
        if (key := scan.key(source)) not in scan.clips:
            if scan.has_gone(source):
                forgotten += 1
                continue
            missing += bool(scan.named_above(source.path)) and source.now().size == UNKNOWN
        own = segments.of_clip(number)
        entries[key] = _Entry(source, TimedRows(segments.times[own], segments.codes[own]))

    fresh, unchanged = {}, 0
    for key, (source, clip) in scan.clips.items():
        if key in entries and source.size != UNKNOWN:
            old = entries[key].source
            if (old.size, old.modified) == (source.size, source.modified):
                entries[key] = entries[key]._replace(source=source)
                unchanged += 1
                continue
            del entries[key]  # its vectors are of audio that is no longer there
        fresh[key] = source, clip

    growth, keys, read = _Growth(library, entries), list(fresh), 0
    for index, codes in library.embedder.read(_dataset(fresh).recordings(), runner):
        entries[keys[index]], read = _Entry(fresh[keys[index]][0], codes), read + 1
        if growth.calls_for_learning(len(codes.times)):
            break
    else:
        return Update(_holding(library, entries), read, unchanged, forgotten, missing)
    library, read = _relearned(library, entries, {**growth.at_hand, **scan.clips}, runner, seed)
    return Update(library, read, 0, forgotten, missing, has_relearned=True)


def projection_for(
    file: StrPath, clips: Iterable[Any], n_components: int, runner: Runner
) -> Projection:
    """Return what turns the features of the encoder in `file` into a library's vectors.

    A library has its own. For any other file it is learned from the clips, as `build` would.
    """
    kind, state = read_model(file)
    count = checks.whole("components", n_components, 1, MAX_COMPONENTS)
    if kind == KIND:
        with blaming(file):
            projection = Library.from_state(state).embedder.projection
    else:
        recipe, data = recipe_of(Model.load(file).encoder), _dataset(Scan(clips).clips)
        projection = learn_embedder(recipe, data, runner, max(count, N_COMPONENTS))[0].projection
    checks.whole(f"components, with {file},", count, 1, projection.n_components)
    return replace(projection, axes=projection.axes[:, :count])


class _Growth:
    """Counts the clips that could be read now, to tell when a library has outgrown its embedder."""

    def __init__(self, library: Library, entries: _Entries) -> None:
        pairs = zip(library.learned_from, _ENOUGH, strict=True)
        self._limits = np.array([_GROWTH * n if n < enough else np.inf for n, enough in pairs])
        self._total = sum(len(entry.codes.times) for entry in entries.values())
        young = entries if self._limits.min() < np.inf else {}
        present = ((key, entry.source.now()) for key, entry in young.items())
        self.at_hand = {key: (x, x.clip) for key, x in present if x.size != UNKNOWN}
        segments = sum(len(entries[key].codes.times) for key in self.at_hand)
        self._sizes = np.array([len(self.at_hand), segments])
        self._least = _PAIRS_TO_CARRY if len(self.at_hand) < len(entries) else 0

    def calls_for_learning(self, n_segments: int) -> bool:
        """Count one more clip."""
        self._total = _within_limit(self._total + n_segments)
        self._sizes += 1, n_segments
        return bool((self._sizes >= self._limits).any() and self._sizes[1] >= self._least)


def _learned(
    recipe: Recipe, clips: _Clips, n_given: int, runner: Runner
) -> tuple[Library, _Entries]:
    data = _dataset(clips)
    embedder, done = learn_embedder(recipe, data, runner)
    rest, recordings = [i for i in range(len(data)) if i not in done], data.recordings()
    total = _within_limit(sum(len(codes.times) for codes in done.values()))
    for index, codes in embedder.read([recordings[i] for i in rest], runner):
        done[rest[index]], total = codes, _within_limit(total + len(codes.times))
    numbered = enumerate(clips.items())
    entries = {key: _Entry(source, done[i]) for i, (key, (source, _)) in numbered if i in done}
    settings = None if recipe.encoder else recipe.settings
    return Library(embedder, *_joined(entries), settings, (len(done), total), n_given), entries


def _relearned(
    library: Library, old: _Entries, clips: _Clips, runner: Runner, seed: int
) -> tuple[Library, int]:
    """Learn from all the clips that are at hand, and return how many could be read."""
    encoder = library.embedder.encoder
    recipe = recipe_of(encoder, seed)
    if library.settings:
        recipe = Recipe(encoder.preset, library.settings, None, seed)
    library, new = _learned(recipe, clips, library.n_given, runner)
    return _holding(library, {**_carried(old, new), **new}), len(new)


def _carried(old: _Entries, new: _Entries) -> _Entries:
    """Estimate new codes for the clips that are out of reach, until they can be read again.

    The clips that have both codes give a linear map from the one to the other.
    """
    absent = {key: entry for key, entry in old.items() if key not in new}
    before, after = [], []
    for first, second in ((old[key].codes, new[key].codes) for key in old if key in new):
        nearest = np.searchsorted(second.times[:-1, 1], first.times.mean(axis=1))
        before.append(first.rows / CODE_SCALE)
        after.append(second.rows[nearest] / CODE_SCALE)
    if not (absent and before):
        return {}
    known, wanted = np.concatenate(before), np.concatenate(after)
    turn = np.linalg.solve(known.T @ known + 0.01 * np.eye(known.shape[1]), known.T @ wanted)
    return {
        key: _Entry(source._replace(modified=-1), replace(x, rows=as_codes(unit(x.rows @ turn))))
        for key, (source, x) in absent.items()
    }


def _holding(library: Library, entries: _Entries) -> Library:
    catalog, segments = _joined(entries)
    return replace(library, catalog=catalog, segments=segments)


def _joined(entries: _Entries) -> tuple[Catalog, Segments]:
    if not entries:
        raise DataError("none of the clips can be used")
    sources, parts = zip(*entries.values(), strict=True)
    counts = np.array([len(part.times) for part in parts], np.int64)
    times, codes = np.concatenate([x.times for x in parts]), np.concatenate([x.rows for x in parts])
    return Catalog.of(sources), Segments(counts, times, codes)


def _dataset(clips: _Clips) -> Dataset:
    return Dataset.of([clip for _, clip in clips.values()])


def _within_limit(n_segments: int) -> int:
    if n_segments > MAX_SEGMENTS:
        raise DataError(f"a library holds up to {MAX_SEGMENTS:,} segments; make several")
    return n_segments
