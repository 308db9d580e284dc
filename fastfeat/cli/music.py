"""Little pieces of music in a few styles, for the demo and the tests.

A style is only a set of tendencies. Key, tempo, timbre, level and noise are drawn for each piece
from ranges that overlap, and a piece sometimes borrows a part from another style.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.decoders.sources import Samples


@dataclass(frozen=True)
class _Voice:
    rhythm: str  # one character a step: "x" always sounds, "o" half the time, "." never
    brightness: float  # the depth of frequency modulation
    ratio: float  # of the modulator to the note; 1 is reedy, 2 hollow, others bell-like
    ring: float  # decay time, in beats
    attack: float = 0.005  # seconds


@dataclass(frozen=True)
class _Style:
    tempo: tuple[float, float]
    swing: float
    scale: tuple[int, ...]
    drums: tuple[str, str, str]  # kick, snare, cymbal
    bass: _Voice
    chords: _Voice
    lead: _Voice


_MAJOR, _MINOR = (0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10)
_STYLES = {
    "ballad": _Style(
        tempo=(65, 105),
        swing=0.0,
        scale=_MAJOR,
        drums=("x...o...", "....o...", "o.o.o.o."),
        bass=_Voice("x...o...", 0.8, 1, 2.0),
        chords=_Voice("x...o...", 1.0, 1, 3.0, attack=0.08),
        lead=_Voice("o.o.x.oo", 1.0, 1, 1.2, attack=0.04),
    ),
    "dance": _Style(
        tempo=(105, 140),
        swing=0.0,
        scale=_MINOR,
        drums=("x.x.x.x.", "..o...o.", ".x.x.x.x"),
        bass=_Voice("oxoxoxox", 2.0, 1, 0.3),
        chords=_Voice("o..x..o.", 2.2, 1, 0.5),
        lead=_Voice("xoxoxoxo", 2.0, 2, 0.3),
    ),
    "reggae": _Style(
        tempo=(70, 115),
        swing=0.15,
        scale=_MAJOR,
        drums=("o.x...x.", "..x...x.", "xoxoxoxo"),
        bass=_Voice("xo.ox.o.", 0.7, 1, 0.6),
        chords=_Voice(".x.x.x.x", 1.8, 2, 0.2),
        lead=_Voice("o..o.o..", 1.3, 2, 0.7, attack=0.02),
    ),
    "rock": _Style(
        tempo=(95, 150),
        swing=0.0,
        scale=(0, 3, 5, 7, 10),
        drums=("x..ox...", "..x...x.", "xxxxxxxx"),
        bass=_Voice("xoxoxoxo", 1.5, 1, 0.6),
        chords=_Voice("x.oox.o.", 3.2, 1, 1.2),
        lead=_Voice("o.oo.o.o", 2.8, 1, 0.9),
    ),
    "swing": _Style(
        tempo=(95, 160),
        swing=0.3,
        scale=(0, 2, 3, 5, 7, 9, 10),
        drums=("o...o...", "...o...o", "x.xxx.xx"),
        bass=_Voice("x.x.x.x.", 1.0, 1, 0.7),
        chords=_Voice("o..o.o..", 1.2, 1, 0.8),
        lead=_Voice("ooxoooxo", 1.5, 3.5, 0.6),
    ),
}
STYLES = tuple(_STYLES)

_STEPS = 8  # to a bar of four beats
_BORROWING = 0.24  # the chance that a part comes from a style drawn at random


def compose(style: str, seconds: float, rng: np.random.Generator, rate: int = 22_050) -> Samples:
    """Return a new piece in one of `STYLES`, as `round(seconds * rate)` samples within ±1."""
    if style not in _STYLES:
        raise ValueError(f"no style is called {style!r}; choose from {', '.join(STYLES)}")
    if not seconds * rate >= 1:
        raise ValueError(f"{seconds} s at {rate} Hz is less than one sample")
    borrowed = {
        part.name: getattr(_STYLES[STYLES[rng.integers(len(STYLES))]], part.name)
        for part in fields(_Style)
        if rng.random() < _BORROWING
    }
    piece = _Piece(replace(_STYLES[style], **borrowed), round(seconds * rate), rate, rng)
    return piece.render()


class _Piece:
    def __init__(self, style: _Style, length: int, rate: int, rng: np.random.Generator) -> None:
        self._style, self._rate, self._rng = style, rate, rng
        self._mix = np.zeros(length, np.float32)
        self._beat = 60 / rng.uniform(*style.tempo)
        steps = int(rng.integers(_STEPS)) + np.arange(int(2 * length / rate / self._beat) + 1)
        swing = style.swing + rng.normal(0, 0.04)
        onsets = (steps + swing * (steps % 2)) * self._beat / 2
        self._steps, self._onsets = steps, np.rint((onsets - onsets[0]) * rate).astype(int)
        self._key = rng.uniform(52, 64)  # a MIDI note, not always in tune

    def render(self) -> Samples:
        style, rng, mix = self._style, self._rng, self._mix
        bars = self._steps // _STEPS
        roots = rng.choice([0, 0, 2, 3, 4], bars[-1] + 1)[bars]
        tune = roots + np.cumsum(rng.integers(-2, 3, len(bars))) % 6
        self._play(style.bass, -18, roots[:, None], 0.9)
        self._play(style.chords, 0, roots[:, None] + [0, 2, 4], 0.35)
        self._play(style.lead, 12, tune[:, None], 0.5)
        for rhythm, sound in zip(style.drums, self._drum_kit(), strict=True):
            self._strike(rhythm, [[sound]] * len(bars), 0.7)
        mix += _noise(len(mix), rng) * float(mix.std() * 10 ** rng.uniform(-2.3, -0.9) + 1e-6)
        mix *= 10 ** rng.uniform(-1.2, -0.05) / np.abs(mix).max()
        return mix

    def _play(self, voice: _Voice, transpose: int, degrees: NDArray[np.int_], gain: float) -> None:
        """Play rows of scale degrees on a two-operator FM voice."""
        rng, scale = self._rng, self._style.scale
        ring = voice.ring * self._beat * rng.lognormal(0, 0.35)
        time = self._time(min(3 * ring, 4 * self._beat))
        envelope = _decay(time, ring) * np.minimum(1, time / voice.attack)
        depth = voice.brightness * rng.lognormal(0, 0.35) * np.sqrt(envelope)
        notes = {}
        for degree in np.unique(degrees).tolist():
            note = self._key + transpose + 12 * (degree // len(scale)) + scale[degree % len(scale)]
            phase = 2 * np.pi * 440 * 2 ** ((note - 69) / 12) * time
            notes[degree] = envelope * np.sin(phase + depth * np.sin(voice.ratio * phase))
        self._strike(voice.rhythm, [[notes[degree] for degree in row] for row in degrees], gain)

    def _drum_kit(self) -> tuple[Samples, Samples, Samples]:
        rng, time = self._rng, self._time(0.3)
        cycles = rng.uniform(45, 70) * time - rng.uniform(1, 3) * np.exp(-time / 0.02)
        kick = 1.5 * np.sin(2 * np.pi * cycles) * _decay(time, rng.uniform(0.05, 0.12))
        skin = np.sin(2 * np.pi * rng.uniform(160, 240) * time)
        snare = (_noise(len(time), rng) + 0.5 * skin) * _decay(time, rng.uniform(0.03, 0.09))
        cymbal = 0.25 * np.diff(_noise(len(time) + 1, rng)) * _decay(time, rng.uniform(0.015, 0.08))
        return kick.astype(np.float32), snare, cymbal

    def _strike(self, rhythm: str, sounds: list[list[Samples]], gain: float) -> None:
        """Add each step's sounds where the rhythm calls for them."""
        gain *= self._rng.lognormal(0, 0.4)
        chances = np.array([{"x": 0.95, "o": 0.5, ".": 0.03}[mark] for mark in rhythm])
        for step in np.flatnonzero(self._rng.random(len(sounds)) < chances[self._steps % _STEPS]):
            accent = gain * self._rng.uniform(0.6, 1)
            for sound in sounds[step]:
                target = self._mix[self._onsets[step] :][: len(sound)]
                target += accent * sound[: len(target)]

    def _time(self, seconds: float) -> Samples:
        return np.arange(max(2, round(seconds * self._rate)), dtype=np.float32) / np.float32(
            self._rate
        )


def _decay(time: Samples, seconds: float) -> Samples:
    """Fall exponentially, and reach zero at the end so that no note stops with a click."""
    return np.exp(-time / seconds) * (1 - time / time[-1])


def _noise(length: int, rng: np.random.Generator) -> Samples:
    return 2 * rng.random(length, np.float32) - 1
