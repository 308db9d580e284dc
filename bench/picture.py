"""The README's picture: python -m bench.picture.

It trains a detector on ten synthetic calls of each kind, and draws what that finds in a new
recording. The knocks in the recording have no label, and should be passed over.
"""

from __future__ import annotations

import numpy as np
import scipy
from matplotlib.figure import Figure

import fastfeat as ff
from bench.pages import ROOT

RATE, SECONDS = 22_050, 14
# Of each sound: its length, pitch, notes, rise in octaves within a note, and overtones.
SOUNDS = {
    "wren": (0.9, 4200, 9, 0.6, 1),
    "owl": (1.1, 480, 2, -0.15, 3),
    "frog": (0.6, 900, 5, 0.1, 4),
    "knock": (0.04, 300, 1, -2, 16),
}
COLOURS = {"wren": "#0b7285", "owl": "#c2410c", "frog": "#2b8a3e"}
SCENE = {0.6: "wren", 2.4: "owl", 4.3: "knock", 5.2: "frog", 6.9: "wren", 8.6: "knock"}
SCENE |= {9.5: "owl", 11.2: "frog", 12.6: "wren"}


def sound(name: str, rng: np.random.Generator) -> np.ndarray:
    """Return a call, with a length, pitch and level of its own."""
    seconds, pitch, notes, rise, overtones = SOUNDS[name]
    within = np.linspace(0, notes, round(seconds * rng.uniform(0.85, 1.15) * RATE)) % 1
    phase = 2 * np.pi * np.cumsum(pitch * rng.uniform(0.9, 1.1) * 2 ** (rise * within)) / RATE
    wave = sum(np.sin(k * phase) / k for k in range(1, overtones + 1))
    return rng.uniform(0.04, 0.12) * wave * np.sin(np.pi * within) ** 2


def recording(seconds: float, scene: dict[float, str], rng: np.random.Generator) -> np.ndarray:
    """Return gusts of wind, with the sounds of the scene starting at their times."""
    time = np.arange(round(seconds * RATE)) / RATE
    wind = scipy.signal.lfilter([0.006], [1, -0.85], rng.standard_normal(len(time)))
    samples = wind * (1 + 0.4 * np.sin(time + rng.uniform(0, 7)))
    for start, name in scene.items():
        call = sound(name, rng)
        samples[round(start * RATE) :][: len(call)] += call
    return samples


def draw(samples: np.ndarray, events: list[ff.Event]) -> Figure:
    """Return the spectrogram, with a box about each event."""
    decibels = 20 * np.log10(ff.stft(samples, RATE, n_fft=512) + 1e-6)
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    axes, extent = figure.subplots(), (0, SECONDS, 0, RATE / 2000)
    floor = np.median(decibels)
    axes.imshow(decibels, "Greys", origin="lower", aspect="auto", extent=extent, vmin=floor)
    axes.set(xlabel="Seconds", ylabel="kHz", ylim=(0, 8))
    for event in events:
        colour, text = COLOURS[event.label], f"{event.label} {event.probability:.2f}"
        axes.axvspan(event.start, event.end, facecolor=(colour, 0.1), edgecolor=colour, lw=1.5)
        middle = (event.start + event.end) / 2
        axes.text(middle, 8.15, text, color=colour, ha="center", weight="bold")
    return figure


def main() -> None:
    rng, labels = np.random.default_rng(0), list(COLOURS) * 10
    examples = [recording(1.6, {0.2: label}, rng) for label in labels]
    background = [recording(5, {1: "knock", 3: "knock"}, rng) for _ in range(5)]
    clips = [(samples, RATE) for samples in examples + background]
    detector = ff.AudioDetector().fit(clips, labels + ["background"] * len(background))
    samples = recording(SECONDS, SCENE, rng)
    (events,) = detector.detect([(samples, RATE)])
    draw(samples, events or []).savefig(ROOT / "docs" / "images" / "events.png", dpi=120)


if __name__ == "__main__":
    main()
