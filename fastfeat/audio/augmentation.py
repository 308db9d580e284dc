"""Altered copies of a training clip's segments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastfeat.audio.segments import Sound

AUGMENTATION_SETTINGS: dict[str, Any] = {"key_shifts": [], "tempos": [], "noise_db": None}


class Version(NamedTuple):
    """A sound, to be heard `key_shift` semitones up and `tempo` times as fast."""

    sound: Sound
    key_shift: float = 0.0
    tempo: float = 1.0


def versions(sounds: Sequence[Sound], settings: Mapping[str, Any], seed: int) -> Iterator[Version]:
    """Yield the sounds as they are, then the copies that the settings ask for."""
    yield from map(Version, sounds)
    for key_shift in settings["key_shifts"]:
        yield from (Version(sound, key_shift=key_shift) for sound in sounds)
    for tempo in settings["tempos"]:
        yield from (Version(sound, tempo=tempo) for sound in sounds)
    if settings["noise_db"]:
        # One noisy segment a clip is enough to teach that hiss says nothing about the class.
        rng = np.random.default_rng(seed)
        sound = sounds[int(rng.integers(len(sounds)))]
        level = np.float32(10 ** (-rng.uniform(*sorted(settings["noise_db"])) / 20))
        noise = level * rng.standard_normal(len(sound.samples), np.float32)
        yield Version(replace(sound, samples=sound.samples + noise))
