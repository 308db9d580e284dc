"""PatternCNN's forward pass in plain float64 NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, log_softmax

ACTIVATIONS = {"tanh": np.tanh, "sigmoid": expit, "relu": lambda x: np.maximum(x, 0)}
POOLINGS = {
    "mean": lambda x: x.mean(axis=2),
    "max": lambda x: x.max(axis=2),
    "std": lambda x: np.sqrt(x.var(axis=2) + 1e-5),
}


def forward(model, kernels, biases, x, kept=1.0):
    """Return the hidden layers and the logits for standardised (samples, bins, frames)."""
    x = x - model.centering * x.mean(axis=2, keepdims=True)
    hidden, hops = [], np.broadcast_to(model.hops, len(kernels) - 1)
    for kernel, bias, hop in zip(kernels, biases, hops, strict=False):
        windows = sliding_window_view(x, kernel.shape[1], axis=2)[:, :, ::hop]
        x = np.einsum("sctw,mwc->smt", windows, kernel) + bias[:, None]
        x = ACTIVATIONS[model.activation](x)
        hidden.append(x.reshape(len(x), -1))
    if model.pooling:
        features = np.hstack([POOLINGS[name](x) for name in model.pooling])
        hidden.append(features)
    else:
        features = x.swapaxes(1, 2).reshape(len(x), -1)
    return hidden, (kept * features) @ kernels[-1][:, 0].T + biases[-1]


def losses(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
