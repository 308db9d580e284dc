"""Stochastic gradient descent with momentum, and Adam. Both decay the kernels as AdamW does."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastfeat.cnn.layers import add, copy
from fastfeat.cnn.network import Array, Network
from fastfeat.kernels.jit import jit_inner

_WARM_UP = 0.05
_SQUARES_MEMORY = 0.999
_EPSILON = np.float32(1e-8)
_TINY = np.float32(1e-30)  # averages are kept out of the denormals, which are slow


class Optimizer(NamedTuple):
    adam: bool
    momentum: float
    weight_decay: float
    parameters: Array
    transposed: Array  # the same numbers, as the forward pass takes them
    gradients: Array  # (shards, parameters), each summed over one shard of the batch
    velocity: Array
    squares: Array


def schedule(name: str, progress: Array) -> Array:
    """Return the factor on the learning rate at each share of the training."""
    if name == "constant":
        return np.ones_like(progress)
    return np.minimum(progress / _WARM_UP, 1) * (1 + np.cos(np.pi * progress)) / 2


@jit_inner
def update(network: Network, optimizer: Optimizer, shard: int, step: int, rate: float) -> None:
    """Take step number `step` for one shard's share of the maps of each layer."""
    n_shards = len(optimizer.gradients)
    for layer in network.layers:
        first, last = layer.maps * shard // n_shards, layer.maps * (shard + 1) // n_shards
        start, stop = layer.kernels + first * layer.span, layer.kernels + last * layer.span
        _descend(optimizer, start, stop, step, rate, optimizer.weight_decay)
        kernels = optimizer.parameters[start:stop]
        for k in range(layer.span):
            row = optimizer.transposed[layer.kernels + k * layer.maps + first :]
            for m in range(last - first):
                row[m] = kernels[np.uint64(m * layer.span + k)]
        start, stop = layer.biases + first, layer.biases + last
        _descend(optimizer, start, stop, step, rate, 0.0)
        copy(optimizer.parameters[start:], optimizer.transposed[start:], last - first)


@jit_inner
def _descend(
    optimizer: Optimizer, start: int, stop: int, step: int, rate: float, decay: float
) -> None:
    gradient, weights = optimizer.gradients[0][start:stop], optimizer.parameters[start:stop]
    velocity, squares = optimizer.velocity[start:stop], optimizer.squares[start:stop]
    for shard in range(1, len(optimizer.gradients)):  # in a fixed order, whatever the threads
        add(optimizer.gradients[shard][start:], gradient, stop - start)
    momentum, keep = np.float32(optimizer.momentum), np.float32(1 - rate * decay)
    for i in range(len(weights)):
        moving = momentum * velocity[i] + gradient[i]
        velocity[i] = np.float32(0) if abs(moving) < _TINY else moving
    if optimizer.adam:
        # Both averages begin at zero, so they are divided by the weight gathered so far.
        size = np.float32(rate * (1 - momentum) / (1 - math.pow(momentum, step + 1.0)))
        fresh = np.float32((1 - _SQUARES_MEMORY) / (1 - math.pow(_SQUARES_MEMORY, step + 1.0)))
        for i in range(len(weights)):
            squares[i] += fresh * (gradient[i] * gradient[i] + _TINY - squares[i])
            weights[i] = keep * weights[i] - size * velocity[i] / (math.sqrt(squares[i]) + _EPSILON)
    else:
        for i in range(len(weights)):
            weights[i] = keep * weights[i] - np.float32(rate) * velocity[i]
