"""Altered copies of a training clip's segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import soxr

from fastfeat import checks
from fastfeat.audio.segments import Segment
from fastfeat.checks import setting


@dataclass(frozen=True)
class Augmentation:
    """Which copies training makes. docs/presets.md explains the settings."""

    key_shifts: tuple[float, ...] = setting((), checks.several, range(25), checks.number, -12, 12)
    tempos: tuple[float, ...] = setting((), checks.several, range(25), checks.number, 0.5, 2)
    noise_db: tuple[float, float] | None = setting(None, checks.several, [2], checks.number, 0, 100)

    def copies(self, segments: Sequence[Segment], seed: int) -> Iterator[tuple[int, Segment]]:
        """Yield each copy, after the index of its original."""
        for index, segment in enumerate(segments):
            for semitones in self.key_shifts:
                # Resampling changes the tempo along with the key, so the frames must undo that.
                pitch = 2 ** (semitones / 12)
                samples = soxr.resample(segment.samples, pitch, 1)
                yield index, replace(segment, samples=samples, tempo=1 / pitch)
            for tempo in self.tempos:
                yield index, replace(segment, tempo=tempo)
        if self.noise_db:
            # One noisy segment a clip is enough to teach that hiss says nothing about the class.
            rng = np.random.default_rng(seed)
            index = int(rng.integers(len(segments)))
            samples = segments[index].samples
            level = np.float32(10 ** (-rng.uniform(min(self.noise_db), max(self.noise_db)) / 20))
            noise = level * rng.standard_normal(len(samples), np.float32)
            yield index, replace(segments[index], samples=samples + noise)
