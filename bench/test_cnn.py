"""Training PatternCNN against the same network in PyTorch, on the same data, batches and cores.

A round is a few epochs. Ours is a whole `fit`, so it also pays for standardising the samples,
which PyTorch gets for nothing, together with crops that are neither shifted nor stretched.
"""

from dataclasses import asdict
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from fastfeat import PatternCNN
from fastfeat.model.settings import resolve
from fastfeat.parallel.threads import thread_count

CNN = asdict(resolve("cnn").views[0].encoder)
# The samples' shape, the number of classes, and the settings.
WORKLOADS = {
    "Li's network": ((240, 13, 13 * 190), 3, {"learning_rate": 0.01, "max_epochs": 20}),
    "the cnn preset's network": (
        (640, 64, 6 * 66),
        7,
        {**CNN, "max_epochs": 3, "schedule": "constant"},
    ),
}
CONTENDERS = ["PyTorch", "PyTorch, one thread", "torch.compile"]


class TorchTwin(nn.Module):
    """PatternCNN in PyTorch, on (samples, 1, frames, bins): channels last is its fastest layout."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        layers = []
        for kernel, bias in zip(model.kernels_, model.biases_, strict=True):
            maps, width, channels = kernel.shape
            if kernel is model.kernels_[-1]:
                layer = nn.Linear(channels, maps)
                layer.weight.data = torch.tensor(kernel[:, 0])
            else:
                layer = nn.Conv2d(channels, maps, (1, width), (1, model.hops))
                layer.weight.data = torch.tensor(kernel[:, None]).permute(0, 3, 1, 2)
            layer.bias.data = torch.tensor(bias)
            layers.append(layer)
        self.convolutions, self.head = nn.ModuleList(layers[:-1]), layers[-1]

    def forward(self, x):
        if self.model.centering:
            x = x - self.model.centering * x.mean(2, keepdim=True)
        x = x.permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            x = getattr(torch, self.model.activation + "_")(convolution(x))
        x = x.permute(0, 2, 3, 1)[:, 0]
        if self.model.pooling:
            mean = x.mean(1, keepdim=True)
            x = torch.cat([mean[:, 0], ((x - mean).square().mean(1) + 1e-5).sqrt()], 1)
        return self.head(nn.functional.dropout(x.flatten(1), self.model.dropout, self.training))


@cache
def problem(workload):
    shape, n_classes, settings = WORKLOADS[workload]
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = np.arange(len(X)) % n_classes
    X[np.arange(len(X)), y] += 1
    return X, y, PatternCNN(**settings).set_params(random_state=0)


def measure(benchmark, workload, contender, train):
    X, _, model = problem(workload)
    n_crops = len(X) * (X.shape[2] // model.n_frames)
    benchmark.group = f"Train {workload}: {model.max_epochs} epochs of {n_crops:,} crops"
    benchmark.extra_info["contender"] = contender
    benchmark.pedantic(train, rounds=2)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_fastfeat(benchmark, workload):
    X, y, model = problem(workload)
    model.fit(X[:8], y[:8])  # compile
    measure(benchmark, workload, "fastfeat", lambda: model.fit(X, y))
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_pytorch(benchmark, workload, contender):
    X, y, model = problem(workload)
    twin = TorchTwin(model.fit(X[:8], y[:8]))
    frames = (X.swapaxes(1, 2) - model.mean_) / model.scale_
    crops = torch.tensor(frames.reshape(-1, 1, model.n_frames, X.shape[1]), dtype=torch.float32)
    labels = torch.tensor(y.repeat(len(crops) // len(y)))
    expected = model.logits(X[:1, :, : model.n_frames])
    np.testing.assert_allclose(twin.eval()(crops[:1]).detach(), expected, atol=1e-4)

    options = {"lr": model.learning_rate, "weight_decay": model.weight_decay, "fused": True}
    if model.optimizer == "adam":
        optimizer = torch.optim.AdamW(twin.parameters(), **options)
    else:
        optimizer = torch.optim.SGD(twin.parameters(), momentum=model.momentum, **options)
    twin.train()

    def loss(batch, wanted):
        return nn.functional.cross_entropy(twin(batch), wanted)

    def train(n_epochs=model.max_epochs):
        for _ in range(n_epochs):
            for batch in torch.randperm(len(crops)).split(model.batch_size):
                optimizer.zero_grad()
                loss(crops.index_select(0, batch), labels[batch]).backward()
                optimizer.step()

    torch.set_num_threads(1 if "one thread" in contender else thread_count())
    if contender == "torch.compile":
        loss = torch.compile(loss, dynamic=False)
    train(n_epochs=1)
    measure(benchmark, workload, contender, train)
    torch.set_num_threads(thread_count())
