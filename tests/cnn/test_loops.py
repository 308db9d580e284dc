import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastfeat import PatternCNN
from fastfeat.cnn.crops import CROP, UNIT, Crops
from fastfeat.cnn.layers import drop
from fastfeat.cnn.loops import Epoch
from fastfeat.cnn.network import random_weights, unpack
from fastfeat.cnn.training import Trainer
from tests.cnn.reference import forward, losses

N_BINS, N_CLASSES = 5, 3


@numba.njit
def dropped(x, rate, seed):
    drop(x, len(x), rate, seed)


class Job:
    """One batch of crops that lie end to end, and a trainer that takes a step on it."""

    def __init__(self, model, n=11, adam=False, momentum=0.0, weight_decay=0.0):
        rng = np.random.default_rng(0)
        self.model, self.network = model, model._lay_out(N_BINS, N_CLASSES)
        self.frames = rng.integers(-2000, 2000, (n * model.n_frames, N_BINS), np.int16)
        self.x = UNIT * self.frames.reshape(n, -1, N_BINS).swapaxes(1, 2)
        self.crops = np.zeros(n, CROP)
        self.crops["start"], self.crops["stride"] = np.arange(n) * model.n_frames, 1
        self.crops["label"] = rng.integers(N_CLASSES, size=n)
        self.crops["weight"] = rng.uniform(0.5, 1.5, n)
        self.crops["seed"] = rng.integers(2**62, size=n)
        self.kept = np.ones((n, self.network.layers[-1]["span"]), np.float32)
        for row, seed in zip(self.kept, self.crops["seed"], strict=True):
            dropped(row, model.dropout, seed)
        kernels, biases = random_weights(self.network, rng)
        biases = [rng.normal(0, 0.3, bias.shape) for bias in biases]
        options = {"adam": adam, "momentum": momentum, "weight_decay": weight_decay}
        self.trainer = Trainer(self.network, kernels, biases, batch_size=n, n_threads=1, **options)

    def parameters(self):
        return self.trainer.optimizer.parameters.astype(float)

    def step(self, rate, number=0):
        n = len(self.crops)
        results = np.empty(n), np.empty(n, np.int64)
        batch = self.frames.ravel(), self.crops, self.model.dropout, n, number, np.array([rate])
        self.trainer.run(Epoch(*batch, *results))
        return results[0]

    def losses(self, parameters):
        _, logits = forward(self.model, *unpack(self.network, parameters), self.x, self.kept)
        return losses(logits, self.crops["label"])

    def numeric_slope(self, parameters, direction):
        ahead, behind = (self.losses(parameters + h * direction) for h in (1e-7, -1e-7))
        return np.mean(self.crops["weight"] * (ahead - behind)) / 2e-7

    def numeric_gradient(self, parameters):
        return np.array([self.numeric_slope(parameters, unit) for unit in np.eye(len(parameters))])


def small(**settings):
    return PatternCNN((3, 4), widths=(4, 2), hops=(2, 1), n_frames=13, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh"},
        {"activation": "sigmoid"},
        {"activation": "relu"},
        {"pooling": ["mean"]},
        {"pooling": ["max"]},
        {"pooling": ["std"]},
        {"dropout": 0.4},
        {"centering": 0.8},
        {"activation": "relu", "pooling": ["std", "max", "mean"], "dropout": 0.3},
    ],
    ids=str,
)
def test_every_gradient_agrees_with_the_numeric_one(settings):
    job = Job(small(**settings))
    before = job.parameters()
    np.testing.assert_allclose(job.step(rate=1.0), job.losses(before), rtol=1e-5)
    np.testing.assert_allclose(before - job.parameters(), job.numeric_gradient(before), atol=2e-6)


@given(
    layers=st.lists(
        st.tuples(
            st.sampled_from([1, 7, 16, 33, 49, 64, 81]), st.integers(1, 3), st.integers(1, 4)
        ),
        min_size=1,
        max_size=3,
    ),
    pooling=st.sampled_from([None, ["mean", "std"]]),
    n=st.sampled_from([1, 8, 9, 70]),
)
def test_gradients_are_right_at_any_size_of_layer_and_batch(layers, pooling, n):
    maps, widths, hops = zip(*layers, strict=True)
    job = Job(PatternCNN(maps, widths=widths, hops=hops, n_frames=45, pooling=pooling), n)
    before = job.parameters()
    job.step(rate=1.0)
    direction = np.random.default_rng(1).normal(size=len(before))
    slope = (before - job.parameters()) @ direction
    assert slope == pytest.approx(job.numeric_slope(before, direction), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("adam", [False, True])
def test_optimisers_follow_their_textbook_rules(adam):
    job = Job(small(), adam=adam, momentum=0.8, weight_decay=0.5)
    expected = job.parameters()
    first, second, is_kernel = np.zeros((3, len(expected)))
    for kernel in unpack(job.network, is_kernel)[0]:
        kernel[:] = 1
    for t in (1, 2, 3):
        gradient = job.numeric_gradient(expected)
        first = 0.8 * first + (0.2 if adam else 1) * gradient
        second = 0.999 * second + 0.001 * gradient**2
        move = first / (1 - 0.8**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8) if adam else first
        expected -= 0.02 * (move + 0.5 * is_kernel * expected)
        job.step(0.02, t - 1)
    np.testing.assert_allclose(job.parameters(), expected, atol=2e-5)


@pytest.mark.parametrize("shift", [-9, -2, 0, 1])
@pytest.mark.parametrize("stride", [0.7, 1.0])
def test_crops_are_shifted_and_stretched_as_drawn(shift, stride):
    job = Job(small())
    job.crops["shift"], job.crops["stride"] = shift, stride
    padded = np.pad(job.x, [(0, 0), (9, 9), (0, 0)])
    job.x = padded[:, 9 - shift :][:, :N_BINS, (np.arange(13) * stride + 0.5).astype(int)]
    np.testing.assert_allclose(job.step(rate=0.0), job.losses(job.parameters()), rtol=1e-5)


@given(
    lengths=st.lists(st.integers(1, 60), min_size=1, max_size=5),
    n_frames=st.integers(1, 20),
    stretch=st.floats(0, 1),
)
def test_crops_stay_inside_their_samples_and_share_their_weight(lengths, n_frames, stretch):
    labels = np.arange(len(lengths))
    samples = [np.full((1, length), label) for label, length in enumerate(lengths)]
    source = Crops(samples, labels, labels + 1.0, np.zeros(1), np.ones(1), n_frames)
    crops = source.draw(np.random.default_rng(0), 0, stretch)
    for end in (crops["start"], crops["start"] + crops["stride"] * (n_frames - 1) + 0.5):
        np.testing.assert_array_equal(UNIT * source.frames[end.astype(int), 0], crops["label"])
    assert np.bincount(crops["label"]).tolist() == [length // n_frames or 1 for length in lengths]
    shares = np.bincount(crops["label"], crops["weight"]) / len(crops)
    np.testing.assert_allclose(shares, (labels + 1) / (labels + 1).sum())


def test_dropout_zeroes_its_share_independently_and_keeps_the_mean():
    masks = np.ones((4000, 40), np.float32)
    for mask, seed in zip(masks, np.random.default_rng(0).integers(2**62, size=4000), strict=True):
        dropped(mask, 0.3, seed)
    assert np.mean(masks == 0) == pytest.approx(0.3, abs=0.01)
    assert masks.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(np.corrcoef(masks.T), np.eye(40), atol=0.08)
