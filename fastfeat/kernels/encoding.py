"""The fused encoder: packing its arrays, and running its tasks on threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.batches import Batch, bounded_floor, checked_batches
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.dispatch import has_spare_adders, kernels
from fastfeat.kernels.distances import BYTE_SIZES, search_form
from fastfeat.kernels.pool import run_in_threads
from fastfeat.kernels.scaling import Doubles, Floats
from fastfeat.kernels.tasks import SHORT_TASK, TASK_BYTES, Layout, Strip, cut_strips


class Recipe(NamedTuple):
    """The checked settings that decide what the encoder computes."""

    patch_shape: tuple[int, int]
    stride: tuple[int, int]
    grid: tuple[int, int]
    pooling: tuple[str, ...]
    activation: str
    threshold: float
    precision: str

    def layout(self, height: int, width: int, window: int | None = None, hop: int = 1) -> Layout:
        """Lay windows, or one for the whole width, over a sample no smaller than a patch."""
        patch, stride, grid = self.patch_shape, self.stride, self.grid
        rows, columns = (height - patch[0]) // stride[0] + 1, (width - patch[1]) // stride[1] + 1
        window = min(window or columns, columns)
        if rows < grid[0] or window < grid[1]:
            raise ValueError(
                f"a sample or window of {rows}x{window} patch positions is smaller than "
                f"grid={grid}; use a coarser grid, or a smaller patch or stride"
            )
        windows = (columns - window) // hop + 1
        return Layout(rows, window, hop if windows > 1 else window, windows, *grid)


class FusedEncoder:
    """A projection and dictionary, packed for the kernel set in use."""

    def __init__(
        self, recipe: Recipe, dictionary: Floats, projection: Floats, mean: Floats, floor: float
    ) -> None:
        self._arguments = recipe, dictionary, projection, mean, floor
        self.recipe, self._floor = recipe, floor
        self._n_channels = len(mean) // (recipe.patch_shape[0] * recipe.patch_shape[1])
        self._floors = np.array([bounded_floor(floor)], np.float32)
        self._n_atoms, n_components = dictionary.shape
        self._position_cost = (self._n_atoms + projection.shape[1] + 64) * (n_components + 32)
        self.n_features = len(recipe.pooling) * recipe.grid[0] * recipe.grid[1] * self._n_atoms

        with blas_threads(1):
            atoms, rows, shifts = _simplified(recipe, dictionary, projection, mean)
            projection_form, atom_form = _forms(recipe, rows, atoms)
        role = "candidates" if recipe.activation == "hard" else "atoms"
        pair = recipe.activation == "triangle" and has_spare_adders()
        module = kernels()
        self._kernel = module.Encoder(
            module.Packed(np.ascontiguousarray(rows, np.float32), projection_form),
            shifts.astype(np.float32),
            module.Packed(np.ascontiguousarray(atoms, np.float32), atom_form, role, pair),
            recipe.activation,
            recipe.threshold,
            recipe.pooling,
            recipe.patch_shape,
            recipe.stride,
        )
        self._summed_planes = 1 + self._kernel.squares
        planes = self._summed_planes + self._kernel.peaks
        self._span_bytes = 8 * planes * recipe.grid[0] * self._n_atoms

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedEncoder, self._arguments  # the next machine may run another kernel set

    def encode_plain(self, sample: Floats, window: int | None = None, hop: int = 1) -> Floats:
        """Return what `encode` does for one (height, width), without scanning it, on this thread.

        The sample is float32, finite, of ordinary scale, and no smaller than a patch. A short one
        would spend more time in being scanned and cut into tasks than in the kernel.
        """
        stack = self._stacked(sample)
        layout = self.recipe.layout(len(sample), sample.shape[1], window, hop)
        strip, *others = self._strips(layout, stack.shape)
        if others:
            return self.encode([stack], window, hop, 1)
        out = np.empty((1, layout.windows, self.n_features), np.float32)
        totals = self._totals(stack[:, :, self._columns(strip)], self._floors, layout, strip)
        self._finish(layout, out, strip, totals)
        return out[0]

    def span_totals(self, sample: Floats, widths: NDArray[Any]) -> Doubles:
        """Return the totals of spans that lie side by side, each so many positions wide.

        The sample is as for `encode_plain`, and the spans cover it exactly.
        """
        layout = self._column_layout(len(sample))
        last_start = (widths.sum() - 1) * self.recipe.stride[1]
        if last_start + self.recipe.patch_shape[1] != sample.shape[1]:
            raise ValueError("the spans do not cover the sample")
        spans = np.zeros(widths.sum() + 1, np.int32)
        spans[:-1] = np.arange(len(widths)).repeat(widths)
        stack = self._stacked(sample)
        return self._kernel.accumulate(stack, self._floors, layout, 0, 0, len(widths), spans)[0]

    def window_features(self, totals: Doubles, height: int, windows: NDArray[np.int32]) -> Floats:
        """Pool windows from the `span_totals` of samples of this height.

        `windows` is (columns of the grid, windows, 3): the first span, the span after the last,
        and the number of positions across. From one window to the next, neither end moves back.
        """
        if windows.min() < 0 or windows[..., :2].max() > len(totals):
            raise ValueError("a window lies outside the spans")
        out = np.empty((windows.shape[1], self.n_features), np.float32)
        for column in range(self.recipe.grid[1]):
            layout = self._column_layout(height)
            self._kernel.finish_windows(totals, layout, windows[column], column, out)
        return out

    def encode(
        self, stacks: list[NDArray[Any]], window: int | None, hop: int, n_threads: int
    ) -> Floats:
        """Return a row for each window of each sample of (samples, height, width, channels)."""
        jobs = [
            (batch, self.recipe.layout(batch.values.shape[1], batch.values.shape[2], window, hop))
            for batch in checked_batches(stacks, self._floor, n_threads)
        ]
        counts = [len(batch.values) * layout.windows for batch, layout in jobs]
        features = np.empty((sum(counts), self.n_features), np.float32)
        tasks: list[Callable[[], None]] = []
        start = 0
        for (batch, layout), count in zip(jobs, counts, strict=True):
            out = features[start : start + count].reshape(-1, layout.windows, self.n_features)
            tasks += self._tasks(batch, layout, out)
            start += count
        run_in_threads(call, tasks, n_threads)
        return features

    def _stacked(self, sample: Floats) -> Floats:
        if self._n_channels != 1:
            raise ValueError(f"the atoms have {self._n_channels} channels; a spectrogram has one")
        return sample[None, :, :, None]

    def _column_layout(self, height: int) -> tuple[int, ...]:
        rows = (height - self.recipe.patch_shape[0]) // self.recipe.stride[0] + 1
        return rows, 1, 1, 1, *self.recipe.grid

    def _strips(self, layout: Layout, shape: tuple[int, ...]) -> list[Strip]:
        _, height, _, channels = shape
        column_bytes = 8 * height * channels * self.recipe.stride[1]  # converted, then staged
        return cut_strips(layout, layout.rows * self._position_cost, column_bytes, self._span_bytes)

    def _tasks(self, batch: Batch, layout: Layout, out: Floats) -> Iterator[Callable[[], None]]:
        count, column_cost = len(batch.values), layout.rows * self._position_cost
        strips = self._strips(layout, batch.values.shape)
        together = 1
        if len(strips) == 1:
            columns, sample_bytes = strips[0].stop, strips[0].n_spans * self._span_bytes
            sample_bytes += 4 * batch.values[0].size
            cost = min(max(count * columns * column_cost // 16, SHORT_TASK), 4 * SHORT_TASK)
            together = max(1, min(cost // (columns * column_cost), TASK_BYTES // sample_bytes))
        for first in range(0, count, together):
            samples = slice(first, first + together)
            finish = partial(self._finish, layout, out[samples])
            merger = _Merger(strips, self._summed_planes, finish)
            for index, strip in enumerate(strips):
                yield partial(self._run, batch, samples, layout, strip, partial(merger.add, index))

    def _run(
        self,
        batch: Batch,
        samples: slice,
        layout: Layout,
        strip: Strip,
        deliver: Callable[[Doubles], None],
    ) -> None:
        values, floors = batch.part(samples, self._columns(strip))
        deliver(self._totals(values, floors, layout, strip))

    def _columns(self, strip: Strip) -> slice:
        step, width = self.recipe.stride[1], self.recipe.patch_shape[1]
        return slice(strip.start * step, (strip.stop - 1) * step + width)

    def _totals(self, values: Floats, floors: Floats, layout: Layout, strip: Strip) -> Doubles:
        where = strip.start, strip.first_span, strip.n_spans
        return self._kernel.accumulate(values, floors, tuple(layout), *where)

    def _finish(self, layout: Layout, out: Floats, strip: Strip, totals: Doubles) -> None:
        self._kernel.finish(totals, tuple(layout), strip.first_span, strip.n_finished, out)


class _Merger:
    """Joins the totals of strips from left to right, in whatever order they arrive."""

    def __init__(
        self, strips: list[Strip], summed_planes: int, finish: Callable[[Strip, Doubles], None]
    ) -> None:
        self._strips, self._summed, self._finish = strips, summed_planes, finish
        self._lock = threading.Lock()
        self._early: dict[int, Doubles] = {}
        self._next = 0
        self._open: Doubles | None = None

    def add(self, index: int, totals: Doubles) -> None:
        with self._lock:
            self._early[index] = totals
            while self._next in self._early:
                strip, totals = self._strips[self._next], self._early.pop(self._next)
                if self._open is not None:
                    shared, summed = totals[:, : self._open.shape[1]], self._summed
                    shared[:, :, :summed] += self._open[:, :, :summed]
                    if shared.shape[2] > summed:
                        np.maximum(shared[:, :, -1], self._open[:, :, -1], out=shared[:, :, -1])
                if strip.n_finished:
                    self._finish(strip, totals)
                is_open = strip.n_finished < strip.n_spans
                self._open = totals[:, strip.n_finished :] if is_open else None
                self._next += 1


def _simplified(
    recipe: Recipe, dictionary: Floats, projection: Floats, mean: Floats
) -> tuple[Doubles, Doubles, Doubles]:
    """Return atoms, and a map `rows @ patch + shifts`, that give the same responses for less."""
    atoms, rows = dictionary.astype(np.float64), projection.astype(np.float64)
    shifts = -rows @ mean
    if recipe.activation == "threshold":
        atoms /= 2  # the kernel computes -2 x.c
    else:  # rounding errors grow with lengths, and a common shift changes no distance
        middle = atoms.mean(axis=0)
        if np.square(shifts - middle).sum() <= atoms.var(axis=0).sum() / 4:
            middle = shifts  # about as central, and constant patches become exactly zero
        atoms, shifts = atoms - middle, shifts - middle
    # Patches have zero mean, so the rows may too. Nor does a rotation change a distance or a dot
    # product, and one rotation makes the projection triangular.
    rotation, rows = np.linalg.qr(rows - rows.mean(axis=1, keepdims=True), mode="complete")
    return atoms @ rotation, rows, shifts @ rotation


def _forms(recipe: Recipe, rows: Doubles, atoms: Doubles) -> tuple[str, str]:
    """Choose the number formats of the projection and the atoms."""
    n_atoms, n_components = atoms.shape
    if recipe.activation == "hard":  # exact either way
        return "float32", search_form(n_atoms, n_components)
    # With few atoms or independent components, errors do not average out and little is saved.
    few = n_atoms < 32 or n_components not in BYTE_SIZES or n_components > rows.shape[1]
    if recipe.precision == "float32" or few:
        return "float32", "float32"
    # Whitening with next to no epsilon can amplify even the rounding to int16.
    noise = 1.3e-5 * np.linalg.norm(rows) * np.sqrt(rows.shape[1])
    return "int16" if noise < 0.01 * np.sqrt(n_components) else "float32", "int8"
