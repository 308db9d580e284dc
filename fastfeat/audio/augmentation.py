"""Altered copies of a training clip's segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import soxr

from fastfeat import checks
from fastfeat.audio.band import Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.degrading import degraded
from fastfeat.audio.segments import Segment
from fastfeat.checks import setting

_OCTAVES = 0.3
_SHORTEST_CROP = 40_000  # samples; a word or a call stays whole
_FAINT_DB, _LOUD_DB = (25, 70), (-3, 20)  # how far the noise is below a copy


class Kind(IntEnum):
    """Each kind of copy gets a weight of its own, since either can spoil a label."""

    ORIGINAL = 0
    SHIFTED = 1  # in key or tempo
    NOISY = 2


class Version(NamedTuple):
    """A segment, or a copy of the one numbered `origin`."""

    segment: Segment
    weight: float
    origin: int
    kind: Kind


@dataclass(frozen=True)
class Augmentation:
    """Which copies training makes. docs/presets.md explains the settings."""

    copies: int = setting(0, checks.whole, 0, 64)
    key_shifts: tuple[float, ...] = setting((), checks.several, range(25), checks.number, -12, 12)
    tempos: tuple[float, ...] = setting((), checks.several, range(25), checks.number, 0.5, 2)
    noise_db: tuple[float, float] | None = setting(None, checks.several, [2], checks.number, 0, 100)

    def versions(
        self,
        segments: Sequence[tuple[Segment, float]],
        n_degraded: int,
        band: Band,
        seed: int,
        site: Samples | None = None,
    ) -> Iterator[Version]:
        """Yield a clip's weighted segments, and then their copies."""
        originals = [Version(*pair, index, Kind.ORIGINAL) for index, pair in enumerate(segments)]
        yield from originals
        for segment, weight, origin, _ in originals:
            for semitones in self.key_shifts:
                # Resampling changes the tempo along with the key, so the frames must undo that.
                pitch = 2 ** (semitones / 12)
                higher = replace(segment, samples=soxr.resample(segment.samples, pitch, 1))
                yield Version(replace(higher, tempo=1 / pitch), weight, origin, Kind.SHIFTED)
            for tempo in self.tempos:
                yield Version(replace(segment, tempo=tempo), weight, origin, Kind.SHIFTED)

        rng, ends = np.random.default_rng(seed), np.cumsum([one.weight for one in originals])
        if self.noise_db:
            segment, weight, origin, _ = originals[rng.integers(len(originals))]
            level = np.float32(10 ** (-rng.uniform(min(self.noise_db), max(self.noise_db)) / 20))
            hiss = level * rng.standard_normal(len(segment.samples), np.float32)
            noisy = replace(segment, samples=segment.samples + hiss)
            yield Version(noisy, weight, origin, Kind.NOISY)
        for number in range(n_degraded):  # spread over the clip, and of each kind in turn
            origin = int(np.searchsorted(ends, (number + rng.random()) / n_degraded * ends[-1]))
            kind = Kind.SHIFTED if (number + seed) % 2 else Kind.NOISY
            segment = originals[origin].segment
            if kind is Kind.NOISY:
                copy = degraded(segment, band, rng, rng.uniform(*_LOUD_DB), site=site)
            else:
                changes = rng.uniform(*_FAINT_DB), rng.uniform(-_OCTAVES, _OCTAVES)
                copy = degraded(_cropped(segment, band, rng), band, rng, *changes, site, 0.15, 0.3)
            yield Version(copy, min(1, 2 / n_degraded), origin, kind)


def _cropped(segment: Segment, band: Band, rng: np.random.Generator) -> Segment:
    """Return most of a segment's sound, without its gaps."""
    total = len(segment.samples)
    length = min(total, max(_SHORTEST_CROP, round(total * rng.uniform(0.6, 1))))
    samples = segment.samples[rng.integers(total - length + 1) :][:length]
    return replace(segment, samples=samples, end=segment.start + length / band.rate)
