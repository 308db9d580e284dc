"""Runs a trained network over samples of any length."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastfeat.cnn.crops import require_finite, standardize, tiled
from fastfeat.cnn.loops import infer
from fastfeat.cnn.network import BLOCK, Array, Network, Place, aligned_zeros
from fastfeat.kernels.dispatch import matmul_pointer
from fastfeat.parallel.threads import map_in_threads

_CHUNK_FLOATS = 2**19  # activations for one task


def activations(
    network: Network,
    transposed: Array,
    place: Place,
    samples: list[Array],
    mean: Array,
    scale: Array,
    n_threads: int,
) -> Array:
    """Return one layer's activations, map after map, averaged over each sample's windows."""
    start, positions, maps = place
    matmul = matmul_pointer()

    def run(chunk: list[tuple[int, Array]]) -> tuple[Array, Array, Array]:
        owners, views = zip(*chunk, strict=True)
        windows = np.array(views)
        require_finite(windows)
        windows = standardize(windows, mean, scale).reshape(len(chunk), -1)
        out = np.empty((len(chunk), positions * maps), np.float32)
        infer(matmul, network, transposed, aligned_zeros(network.n_values), windows, start, out)
        indices, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        return indices, np.add.reduceat(out, firsts), counts

    windows = _windows(samples, network.n_frames)
    chunk_size = BLOCK * math.ceil(_CHUNK_FLOATS / network.n_values)
    chunks = iter(lambda: list(islice(windows, chunk_size)), [])
    if sum(sample.shape[1] for sample in samples) < 4 * chunk_size * network.n_frames:
        n_threads = 1
    totals = np.zeros((len(samples), positions * maps), np.float32)
    n_windows = np.zeros(len(samples), np.float32)
    for indices, sums, counts in map_in_threads(run, chunks, n_threads):
        totals[indices] += sums
        n_windows[indices] += counts
    totals /= n_windows[:, None]
    return totals.reshape(-1, positions, maps).swapaxes(1, 2).reshape(len(samples), -1)


def _windows(samples: list[Array], n_frames: int) -> Iterator[tuple[int, Array]]:
    """Yield each sample's index with evenly spaced windows that overlap by half or more."""
    for index, sample in enumerate(samples):
        whole = tiled(sample, n_frames)
        room = whole.shape[1] - n_frames
        n_hops = math.ceil(2 * room / n_frames)
        for hop in range(n_hops + 1):
            start = room * hop // (n_hops or 1)
            yield index, whole[:, start : start + n_frames]
