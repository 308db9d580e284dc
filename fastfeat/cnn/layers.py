"""Each kind of layer, forwards and backwards, on a block of `n` samples.

`values` holds the activations and `deltas` the loss's gradient with respect to them, both as
`network.lay_out` places them. An operand of `matmul` is (data, index, stride), as csrc/matmul.pxi
explains; with `counting` as its index, the rows are evenly spaced.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastfeat.cnn.network import ARGMAX, MAX, N_STATISTICS, RELU, SIGMOID, STD, TANH, Array, Network
from fastfeat.kernels.dispatch import Matmul
from fastfeat.kernels.jit import jit_inner

_0, _HALF, _1 = np.float32(0), np.float32(0.5), np.float32(1)
_VARIANCE_FLOOR = np.float32(1e-5)  # keeps the slope of the root finite


@jit_inner
def copy(source: Array, target: Array, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@jit_inner
def add(source: Array, target: Array, size: int) -> None:
    for i in range(size):
        target[i] += source[i]


@jit_inner
def clear(target: Array, size: int) -> None:
    for i in range(size):
        target[i] = 0


@jit_inner
def center(network: Network, values: Array, sample: int) -> None:
    """Take a share of each bin's mean over time from one sample of the input."""
    bins, n_frames = network.layers[0].channels, network.n_frames
    x, sums = values[sample * n_frames * bins :], values[network.bin_means :]
    share = np.float32(network.centering / n_frames)
    clear(sums, bins)
    for t in range(n_frames):
        add(x[t * bins :], sums, bins)
    for t in range(n_frames):
        frame = x[t * bins :]
        for b in range(bins):
            frame[b] -= share * sums[b]


@jit_inner
def convolve(
    matmul: Matmul, network: Network, layer: Any, transposed: Array, values: Array, n: int
) -> None:
    n_rows, maps = n * layer.positions, layer.maps
    for row in range(n_rows):
        copy(transposed[layer.biases :], values[layer.target + row * maps :], maps)
    inputs = values[layer.source :].ctypes, network.windows[layer.windows :].ctypes, layer.channels
    kernels = transposed[layer.kernels :].ctypes, network.counting.ctypes, maps
    outputs = values[layer.target :].ctypes, network.counting.ctypes, maps
    matmul(*inputs, 1, *kernels, *outputs, n_rows, maps, layer.span)


@jit_inner
def convolve_backward(
    matmul: Matmul,
    network: Network,
    layer: Any,
    parameters: Array,
    gradient: Array,
    values: Array,
    deltas: Array,
    n: int,
) -> None:
    """Add to the gradient of the layer's parameters, and set the deltas of its input."""
    n_rows, maps = n * layer.positions, layer.maps
    windows, counting = network.windows[layer.windows :].ctypes, network.counting.ctypes
    outputs = deltas[layer.target :]
    for row in range(n_rows):
        add(outputs[row * maps :], gradient[layer.biases :], maps)
    inputs = values[layer.source :].ctypes, windows, layer.channels
    kernels = gradient[layer.kernels :].ctypes, counting, layer.span
    matmul(outputs.ctypes, counting, 1, maps, *inputs, *kernels, maps, layer.span, n_rows)
    if layer.source:  # nothing needs the deltas of the spectrogram
        clear(deltas[layer.source :], layer.target - layer.source)
        inputs = deltas[layer.source :].ctypes, windows, layer.channels
        kernels = parameters[layer.kernels :].ctypes, counting, layer.span
        matmul(outputs.ctypes, counting, maps, 1, *kernels, *inputs, n_rows, layer.span, maps)


@jit_inner
def _tanh(x: Any) -> Any:
    # Lambert's continued fraction at x / 2, then the double angle. Unlike libm's, it vectorises.
    f = np.float32
    x = min(max(x * _HALF, f(-4.5)), f(4.5))
    s = x * x
    odd = x * (f(135135) + s * (f(17325) + s * (f(378) + s)))
    even = f(135135) + s * (f(62370) + s * (f(3150) + s * f(28)))
    return odd * (even + even) / (odd * odd + even * even)


@jit_inner
def activate(kind: int, x: Array, size: int) -> None:
    if kind == RELU:
        for i in range(size):
            x[i] = _0 if x[i] < 0 else x[i]
    else:
        scale, offset = (_1, _0) if kind == TANH else (_HALF, _HALF)
        for i in range(size):
            x[i] = offset + scale * _tanh(scale * x[i])


@jit_inner
def activate_backward(kind: int, y: Array, deltas: Array, size: int) -> None:
    if kind == RELU:
        for i in range(size):
            deltas[i] = deltas[i] if y[i] > 0 else _0
    else:
        offset = _0 if kind == SIGMOID else _1
        for i in range(size):
            deltas[i] *= (offset + y[i]) * (_1 - y[i])


@jit_inner
def pool(network: Network, values: Array, sample: int) -> None:
    """Turn one sample's last convolution into the output layer's features."""
    last, head = network.layers[-2], network.layers[-1]
    maps, share = last.maps, np.float32(1 / last.positions)
    x = values[last.target + sample * last.positions * maps :]
    features = values[head.source + sample * head.span :]
    if not len(network.pooling):
        copy(x, features, head.span)
        return
    mean = values[network.statistics + sample * N_STATISTICS * maps :]
    peak, std, argmax = mean[MAX * maps :], mean[STD * maps :], mean[ARGMAX * maps :]
    clear(mean, N_STATISTICS * maps)
    copy(x, peak, maps)
    for position in range(last.positions):
        row = x[position * maps :]
        for m in range(maps):
            mean[m] += share * row[m]
            argmax[m] = max(argmax[m], np.float32(position) if row[m] > peak[m] else _0)
            peak[m] = max(row[m], peak[m])
    for position in range(last.positions):
        row = x[position * maps :]
        for m in range(maps):
            std[m] += (row[m] - mean[m]) * (row[m] - mean[m])
    for m in range(maps):
        std[m] = math.sqrt(share * std[m] + _VARIANCE_FLOOR)
    for i in range(len(network.pooling)):
        copy(mean[network.pooling[i] * maps :], features[i * maps :], maps)


@jit_inner
def pool_backward(network: Network, values: Array, deltas: Array, sample: int) -> None:
    last, head = network.layers[-2], network.layers[-1]
    maps, share = last.maps, np.float32(1 / last.positions)
    start = last.target + sample * last.positions * maps
    x, d_x, d_features = values[start:], deltas[start:], deltas[head.source + sample * head.span :]
    if not len(network.pooling):
        copy(d_features, d_x, head.span)
        return
    start = network.statistics + sample * N_STATISTICS * maps
    mean, d_mean = values[start:], deltas[start:]  # the deltas of unused statistics stay zero
    for i in range(len(network.pooling)):
        copy(d_features[i * maps :], d_mean[network.pooling[i] * maps :], maps)
    std, d_std = mean[STD * maps :], d_mean[STD * maps :]
    for position in range(last.positions):
        row, d_row = x[position * maps :], d_x[position * maps :]
        for m in range(maps):
            d_row[m] = share * (d_mean[m] + d_std[m] * (row[m] - mean[m]) / std[m])
    for m in range(maps):
        d_x[int(mean[ARGMAX * maps + m]) * maps + m] += d_mean[MAX * maps + m]


@jit_inner
def drop(x: Array, size: int, rate: float, seed: int) -> None:
    """Zero a share of `x`, chosen by `seed`, and scale up the rest. It is its own backward pass."""
    threshold, scale = int(rate * 2**24), np.float32(1 / (1 - rate))
    for i in range(size):
        noise = (seed + i) * 6364136223846793005
        noise = (noise ^ (noise >> 29)) * 2862933555777941757
        x[i] *= scale if (noise >> 40) & 0xFFFFFF >= threshold else _0


@jit_inner
def cross_entropy(logits: Array, label: int, weight: float, deltas: Array) -> tuple[float, int]:
    """Set the deltas of the weighted softmax loss; return the plain loss and the class chosen."""
    best = 0
    for k in range(len(logits)):
        best = k if logits[k] > logits[best] else best
    total = 0.0
    for k in range(len(logits)):
        deltas[k] = math.exp(max(logits[k] - logits[best], -30.0))  # no slow denormals
        total += deltas[k]
    for k in range(len(logits)):
        deltas[k] = weight * (deltas[k] / total - (k == label))
    return math.log(total) + logits[best] - logits[label], best
