"""Find the clips that must stay on one side of a split, before any fold is drawn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastfeat.audio.reading import Clip
from fastfeat.audio.recording import Recording
from fastfeat.data import copies
from fastfeat.data.dataset import Dataset
from fastfeat.data.folds import guessed_recordings, has_groups
from fastfeat.errors import DataError
from fastfeat.kernels.scaling import Floats
from fastfeat.parallel.runner import Cached, Runner

Keys = list[Hashable | None]
Pair = tuple[int, int]


@dataclass(frozen=True)
class Relatives:
    """The clips that have sound, and keys that related ones share."""

    data: Dataset
    fingerprints: list[int]
    guesses: dict[str, Keys]  # by what such clips are called

    @classmethod
    def of(cls, data: Dataset, runner: Runner, guess: bool) -> Relatives:
        """Listen to every clip. With `guess`, stand in for a missing group column."""
        data, guess = data.opened(runner), guess and not has_groups(data)
        task, cached = partial(_identify, guess), Cached(_Identity, lambda: guess)
        found = dict(runner.each("Listening", task, data.recordings(), cached))
        if not found:
            raise DataError("none of the clips can be used")
        data, fingerprints = data.take(found), [one.fingerprint for one in found.values()]
        if not guess:
            return cls(data, fingerprints, {})
        pairs = copies.likely_pairs(np.array([one.signature for one in found.values()]))
        pairs = [pair for pair in pairs if fingerprints[pair[0]] != fingerprints[pair[1]]]
        originals = list(range(len(data)))
        for earlier, later in copies_among(data, pairs, runner):
            originals[later] = originals[earlier]
        guesses: dict[str, Keys] = {
            "numbered pieces of one recording": guessed_recordings(data),
            "near-identical audio": [*originals],
        }
        return cls(data, fingerprints, guesses)

    def remarks(self) -> list[str]:
        """Say what was guessed."""
        remarks = []
        for what, keys in self.guesses.items():
            sets = {key: n for key, n in Counter(keys).items() if n > 1 and key is not None}
            if sets:
                example = self.data.take([keys.index(next(iter(sets)))]).recordings()[0].name
                remarks.append(
                    f"Kept {sum(sets.values())} clips together in {len(sets)} groups, as {what} "
                    f"(such as {example}); --ignore-groups turns this guess off"
                )
        return remarks


def copies_among(data: Dataset, pairs: Sequence[Pair], runner: Runner) -> dict[Pair, float]:
    """Return those of the pairs of rows that are copies, each with its correlation."""
    recordings = data.recordings()
    inputs = [_Pair(**vars(recordings[later]), other=data.clips[i]) for i, later in pairs]
    return {pairs[i]: x for i, x in runner.each("Comparing", _correlation, inputs) if x}


@dataclass(frozen=True)
class _Identity:
    fingerprint: int
    signature: Floats | None


@dataclass(kw_only=True)
class _Pair(Recording):
    other: Clip

    def portable(self) -> _Pair:
        other = Recording(self.name, clip=self.other).portable().clip
        return replace(super().portable(), other=other)


def _identify(with_signature: bool, recording: Recording) -> _Identity:
    if not recording.has_sound():
        raise recording.silence_error()
    signature = copies.signature(recording.clip) if with_signature else None
    return _Identity(recording.fingerprint, signature)


def _correlation(pair: _Pair) -> float:
    return copies.correlation(pair.clip, pair.other)
