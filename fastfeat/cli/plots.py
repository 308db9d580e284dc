"""Pictures of what a model has learned, and of clips."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.typing import NDArray

from fastfeat.audio.spectrograms import stft
from fastfeat.patches.plain import PlainEncoder
from fastfeat.storage import replacing

_MOST_ATOMS = 400
_MOST_FRAME_ATOMS = 64
_SPECTROGRAM_WIDTH, _SPECTROGRAM_HEIGHT, _SPECTROGRAM_DB = 360, 96, 70


def draw(parts: Sequence[Any]) -> Figure:
    """Return the atoms of each encoder, or the learning curve of each network."""
    if dictionaries := [part for part in parts if isinstance(part, PlainEncoder)]:
        parts = dictionaries
        columns = min(len(parts), 3)
        rows = -(-len(parts) // columns)
        side = 8 if len(parts) == 1 else 4.5
        figure = Figure(figsize=(side * columns, side * rows), layout="constrained")
        for index, encoder in enumerate(parts):
            draw_atoms(figure.add_subplot(rows, columns, index + 1), encoder)
        return figure
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="training error (%)")
    for index, network in enumerate(parts):
        errors = 100 * np.asarray(network.error_curve_)
        axes.plot(np.arange(1, len(errors) + 1), errors, label=f"network {index + 1}")
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    return figure


def draw_atoms(axes: Axes, encoder: PlainEncoder) -> None:
    """Draw atoms as patches, frequency upward and time to the right, each at full contrast."""
    height, width = encoder.patch_shape
    shown = encoder.dictionary_[: _MOST_FRAME_ATOMS if width == 1 else _MOST_ATOMS]
    unwhitened = shown @ np.linalg.pinv(encoder.projection_).T
    patches = unwhitened.reshape(len(shown), height, width, -1).mean(axis=3)
    patches /= np.abs(patches).max(axis=(1, 2), keepdims=True) + 1e-30
    if width == 1:  # a single frame would be too thin to see
        patches = patches.repeat(max(1, height // 8), axis=2)
    axes.imshow(_mosaic(patches), "gray", vmin=-1, vmax=1, origin="lower", interpolation="nearest")
    total = len(encoder.dictionary_)
    count = total if len(shown) == total else f"{len(shown)} of {total}"
    axes.set_title(f"{count} atoms of {height}\N{MULTIPLICATION SIGN}{width}")
    axes.set_axis_off()


def _mosaic(patches: NDArray[Any]) -> NDArray[Any]:
    count, height, width = np.add(patches.shape, (0, 1, 1))  # with a gap between neighbours
    columns = min(count, int(np.ceil(np.sqrt(count * height / width))))
    rows = -(-count // columns)
    gaps = [(0, rows * columns - count), (0, 1), (0, 1)]
    tiles = np.pad(patches, gaps, constant_values=np.nan).reshape(rows, columns, height, width)
    return tiles[::-1].swapaxes(1, 2).reshape(rows * height, columns * width)


def spectrogram(samples: NDArray[np.float32], rate: int) -> bytes:
    """Return a small JPEG of a clip, up to half its rate, with more of the height for the bass."""
    hop = max(1, len(samples) // (4 * _SPECTROGRAM_WIDTH))
    power = stft(samples, rate, n_fft=512, hop_length=hop) ** 2
    # A cell that starts where the next one does repeats that row or column.
    rows = (len(power) * np.linspace(0, 1, _SPECTROGRAM_HEIGHT, endpoint=False) ** 1.6).astype(int)
    columns = np.arange(_SPECTROGRAM_WIDTH) * power.shape[1] // _SPECTROGRAM_WIDTH
    cells = np.maximum.reduceat(np.maximum.reduceat(power, rows), columns, axis=1)
    levels, image = 10 * np.log10(cells / (cells.max() or 1) + 1e-12), io.BytesIO()
    floor = np.clip(np.quantile(levels, 0.15), -_SPECTROGRAM_DB, -20)  # so that hiss is dark
    imsave(image, levels, floor, 0, "magma", "jpeg", "lower")
    return image.getvalue()


def as_bytes(figure: Figure, kind: str = "png") -> bytes:
    """Return the figure as the contents of an image file."""
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=110)
    return image.getvalue()


def save(figure: Figure, path: str) -> None:
    """Write the figure in the format that the name asks for, or else as PNG."""
    kind = Path(path).suffix[1:].lower()
    with replacing(path) as file:
        file.write(as_bytes(figure, kind if kind in ("jpg", "jpeg", "pdf", "svg") else "png"))
