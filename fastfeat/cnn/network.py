"""Where a network's numbers lie in memory. The loops see flat arrays and a table of layers.

Activations are (sample, position, map), so the input under a kernel is one contiguous window.
Each layer's parameters are its kernels, (map, width, channel), followed by its biases. The
output layer is a convolution with a single position, over the features.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat import checks
from fastfeat.errors import SettingError

Array = NDArray[Any]
Place = tuple[int, int, int]  # where a layer's activations begin, and its positions and maps

ACTIVATIONS = ("tanh", "sigmoid", "relu")
TANH, SIGMOID, RELU = range(3)
POOLINGS = ("mean", "max", "std")
MAX, STD, ARGMAX, N_STATISTICS = range(1, 5)  # the rows of a sample's statistics, after the mean

BLOCK = 8  # samples that go through the layers together
SLACK = 16  # floats in the widest vector: the alignment of arrays, and the spare room after them
MAX_FLOATS = 2**28  # in the parameters, and in the activations of a block

_LAYER = np.dtype(
    [
        ("channels", np.int64),
        ("span", np.int64),  # width * channels
        ("maps", np.int64),
        ("positions", np.int64),
        ("source", np.int64),  # where its input begins among the activations
        ("target", np.int64),  # and its output
        ("kernels", np.int64),  # where they begin among the parameters
        ("biases", np.int64),
        ("windows", np.int64),  # where its part of Network.windows begins
    ]
)


class Network(NamedTuple):
    layers: Array
    windows: Array  # for each layer, sample and position: the input frame where it begins
    counting: Array  # 0, 1, 2...
    n_frames: int
    centering: float
    activation: int
    pooling: Array  # empty: the last convolution's output is the features
    statistics: int  # where the pooled statistics begin among the activations
    bin_means: int  # and where one sample's means over time do
    n_values: int  # activations of a block
    n_parameters: int
    cost: int  # multiply-adds for one sample, forwards


def lay_out(
    input_shape: tuple[int, int],
    convolutions: Sequence[tuple[int, int, int]],
    n_classes: int,
    *,
    centering: float,
    activation: str,
    pooling: Sequence[str],
) -> Network:
    """Plan a network on (bins, frames) from the (maps, width, hop) of each convolution."""
    channels, frames = input_shape
    shapes: list[tuple[int, ...]] = []
    for maps, width, hop in convolutions:
        if width > frames:
            raise SettingError(
                f"convolution {len(shapes) + 1} is {width} wide but its input has {frames} frames; "
                "raise n_frames, or use fewer layers or smaller widths or hops"
            )
        positions = (frames - width) // hop + 1
        shapes.append((channels, frames, maps, width, min(hop, frames), positions))
        channels, frames = maps, positions
    n_features = channels * (len(pooling) or frames)
    shapes.append((n_features, 1, n_classes, 1, 1, 1))

    rows, n_parameters, n_windows, cost = [], 0, 0, 0
    bin_means = _padded(BLOCK * input_shape[0] * input_shape[1])
    statistics, source, n_values = 0, 0, bin_means + _padded(input_shape[0])
    for index, (channels, _, maps, width, _, positions) in enumerate(shapes):
        if index == len(convolutions):
            statistics = n_values
            source = statistics + _padded(BLOCK * N_STATISTICS * convolutions[-1][0])
            n_values = source + _padded(BLOCK * n_features)
        span = width * channels
        biases = n_parameters + _padded(maps * span)
        rows.append(
            (channels, span, maps, positions, source, n_values, n_parameters, biases, n_windows)
        )
        source, n_values = n_values, n_values + _padded(BLOCK * positions * maps)
        n_parameters = biases + _padded(maps)
        n_windows += BLOCK * positions
        cost += positions * maps * span
    if max(n_values, n_parameters) > MAX_FLOATS:
        raise SettingError(
            "the network's weights or activations are over the limit of 1 GB; "
            "use fewer maps or frames, or larger hops"
        )

    layers = np.array(rows, _LAYER)
    windows = [
        np.add.outer(np.arange(BLOCK) * frames, np.arange(positions) * hop).ravel()
        for _, frames, _, _, hop, positions in shapes
    ]
    return Network(
        layers,
        np.concatenate(windows),
        np.arange(max(n_windows, layers["span"].max(), layers["maps"].max())),
        input_shape[1],
        centering,
        ACTIVATIONS.index(activation),
        np.array([POOLINGS.index(name) for name in pooling], np.int64),
        statistics,
        bin_means,
        n_values,
        n_parameters,
        cost,
    )


def output_of(layer: Any) -> Place:
    return layer["target"], layer["positions"], layer["maps"]


def hidden_layer(network: Network, index: int) -> Place:
    """Find a convolution's activations or, after those, the pooled ones."""
    *convolutions, head = network.layers
    places = [output_of(layer) for layer in convolutions]
    if len(network.pooling):
        places.append((head["source"], 1, head["span"]))
    return places[checks.whole("layer", index, -len(places), len(places) - 1)]


def aligned_zeros(*shape: int) -> Array:
    """Return float32 zeros that begin on a cache line."""
    size = int(np.prod(shape))
    memory = np.zeros(size + SLACK, np.float32)
    return memory[-memory.ctypes.data // 4 % SLACK :][:size].reshape(shape)


def unpack(network: Network, parameters: Array) -> tuple[list[Array], list[Array]]:
    """Return views of each layer's kernels, (maps, width, channels), and of its biases."""
    kernels, biases = [], []
    for layer in network.layers:
        flat = parameters[layer["kernels"] :][: layer["maps"] * layer["span"]]
        kernels.append(flat.reshape(layer["maps"], -1, layer["channels"]))
        biases.append(parameters[layer["biases"] :][: layer["maps"]])
    return kernels, biases


def random_weights(network: Network, rng: np.random.Generator) -> tuple[list[Array], list[Array]]:
    """Return kernels that keep the signal's variance from layer to layer, and zero biases."""
    kernels, biases = unpack(network, aligned_zeros(network.n_parameters))
    gain = {TANH: 1, SIGMOID: 4, RELU: math.sqrt(2)}[network.activation]
    for kernel in kernels:
        size = 0.3 if kernel is kernels[-1] else gain  # the first guesses should be modest
        kernel[:] = rng.normal(0, size / math.sqrt(kernel[0].size), kernel.shape)
    return kernels, biases


def pack(
    network: Network, kernels: Sequence[Array], biases: Sequence[Array], *, transposed: bool
) -> Array:
    """Return flat parameters. The forward pass takes them `transposed`, with the maps last."""
    parameters = aligned_zeros(network.n_parameters)
    for layer, kernel, bias in zip(network.layers, kernels, biases, strict=True):
        matrix = kernel.reshape(layer["maps"], layer["span"])
        parameters[layer["kernels"] :][: matrix.size] = matrix.ravel("F" if transposed else "C")
        parameters[layer["biases"] :][: layer["maps"]] = bias
    return parameters


def _padded(size: int) -> int:
    return size + SLACK + -size % SLACK
