"""Whole passes through the network: the two loops that Python calls."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastfeat.cnn.crops import UNIT
from fastfeat.cnn.layers import (
    activate,
    activate_backward,
    center,
    clear,
    convolve,
    convolve_backward,
    copy,
    cross_entropy,
    drop,
    pool,
    pool_backward,
)
from fastfeat.cnn.network import BLOCK, Array, Network
from fastfeat.cnn.optimizers import Optimizer, update
from fastfeat.kernels.dispatch import Matmul
from fastfeat.kernels.jit import jit, jit_inline, jit_inner


class Epoch(NamedTuple):
    frames: Array  # every training frame, flat
    crops: Array
    dropout: float
    batch_size: int
    first_step: int
    rates: Array  # the learning rate of each batch
    losses: Array  # filled in for each crop
    guesses: Array  # likewise


@jit
def infer(
    matmul: Matmul,
    network: Network,
    transposed: Array,
    values: Array,
    windows: Array,
    start: int,
    out: Array,
) -> None:
    """Run each row of `windows` forwards, and keep its activations that begin at `start`."""
    for first in range(0, len(windows), BLOCK):
        n = min(BLOCK, len(windows) - first)
        for i in range(n):
            copy(windows[first + i], values[i * windows.shape[1] :], windows.shape[1])
        _features(matmul, network, transposed, values, n)
        convolve(matmul, network, network.layers[-1], transposed, values, n)
        for i in range(n):
            copy(values[start + i * out.shape[1] :], out[first + i], out.shape[1])


@jit
def train(
    matmul: Matmul,
    network: Network,
    optimizer: Optimizer,
    epoch: Epoch,
    values: Array,
    deltas: Array,
    first_task: int,
    last_task: int,
) -> None:
    """Do a run of the epoch's tasks.

    A batch has two phases, each with a task for every shard: gradients, then updates. The tasks
    of one phase are independent, and their results do not depend on who does them.
    """
    n_shards = len(optimizer.gradients)
    for task in range(first_task, last_task):
        phase, shard = task // n_shards, task % n_shards
        batch = phase // 2
        if phase % 2:
            update(network, optimizer, shard, epoch.first_step + batch, epoch.rates[batch])
            continue
        gradient = optimizer.gradients[shard]
        clear(gradient, len(gradient))
        stop = min((batch + 1) * epoch.batch_size, len(epoch.crops))
        for first in range(batch * epoch.batch_size + shard * BLOCK, stop, n_shards * BLOCK):
            n = min(BLOCK, stop - first)
            _learn(matmul, network, optimizer, epoch, gradient, values, deltas, first, n)


@jit_inline
def _features(matmul: Matmul, network: Network, transposed: Array, values: Array, n: int) -> None:
    if network.centering:
        for i in range(n):
            center(network, values, i)
    for layer in network.layers[:-1]:
        convolve(matmul, network, layer, transposed, values, n)
        activate(network.activation, values[layer.target :], n * layer.positions * layer.maps)
    for i in range(n):
        pool(network, values, i)


@jit_inline
def _learn(
    matmul: Matmul,
    network: Network,
    optimizer: Optimizer,
    epoch: Epoch,
    gradient: Array,
    values: Array,
    deltas: Array,
    first: int,
    n: int,
) -> None:
    """Add the gradient of `n` crops."""
    head, crops, bins = network.layers[-1], epoch.crops[first:], network.layers[0].channels
    for i in range(n):
        _cut(epoch.frames, crops[i], network.n_frames, bins, values[i * network.n_frames * bins :])
    _features(matmul, network, optimizer.transposed, values, n)
    for i in range(n):
        drop(values[head.source + i * head.span :], head.span, epoch.dropout, crops[i].seed)
    convolve(matmul, network, head, optimizer.transposed, values, n)

    for i in range(n):
        start, weight = head.target + i * head.maps, crops[i].weight / epoch.batch_size
        epoch.losses[first + i], epoch.guesses[first + i] = cross_entropy(
            values[start : start + head.maps], crops[i].label, weight, deltas[start:]
        )
    convolve_backward(matmul, network, head, optimizer.parameters, gradient, values, deltas, n)
    for i in range(n):
        drop(deltas[head.source + i * head.span :], head.span, epoch.dropout, crops[i].seed)
        pool_backward(network, values, deltas, i)
    for index in range(len(network.layers) - 2, -1, -1):
        layer = network.layers[index]
        size = n * layer.positions * layer.maps
        activate_backward(network.activation, values[layer.target :], deltas[layer.target :], size)
        convolve_backward(matmul, network, layer, optimizer.parameters, gradient, values, deltas, n)


@jit_inner
def _cut(frames: Array, crop: Any, n_frames: int, bins: int, out: Array) -> None:
    """Write one crop. Bins shifted in from beyond the edge are zero, which is their mean."""
    up, down = min(max(crop.shift, 0), bins), min(max(-crop.shift, 0), bins)
    if crop.stride == 1 and crop.shift == 0:
        n_runs, run = 1, n_frames * bins
    else:
        n_runs, run = n_frames, bins - up - down
        clear(out, n_frames * bins)
    for t in range(n_runs):
        source = frames[(crop.start + int(t * crop.stride + 0.5)) * bins + down :]
        target = out[t * bins + up :]
        for i in range(run):
            target[i] = np.float32(source[i]) * np.float32(UNIT)
