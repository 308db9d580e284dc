"""The convolutional network of Li, Chan and Chun (2010), as a scikit-learn estimator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from fastfeat.cnn.crops import Crops, bin_statistics
from fastfeat.cnn.network import (
    ACTIVATIONS,
    POOLINGS,
    Array,
    Network,
    Place,
    aligned_zeros,
    hidden_layer,
    lay_out,
    output_of,
    pack,
    random_weights,
    unpack,
)
from fastfeat.errors import SettingError
from fastfeat.parallel.threads import thread_count
from fastfeat.storage import Saveable, State, checked_array, saved_settings, with_tuples

Samples = ArrayLike | Sequence[ArrayLike]
OnEpoch = Callable[[int, float, float], object]

_LEARNING_RATES = {"sgd": 0.01, "adam": 0.001}
_DIVERGED = 50  # times the loss of guessing


_COUNT = Interval(Integral, 1, 2**31, closed="left")
_SHARE = Interval(Real, 0, 1, closed="left")


class PatternCNN(ClassifierMixin, TransformerMixin, BaseEstimator, Saveable):
    """Convolutions along time and a full output layer, on samples of shape (bins, frames).

    The defaults are the paper's network, for 13 MFCCs. `X` is a list of samples of any lengths,
    or one stacked array; the rows of a 2-D array are samples of one bin.

    Parameters
    ----------
    maps : the number of feature maps in each convolution.
    widths, hops : of the kernels, in frames of their input; one number, or one for each layer.
    n_frames : the length of the network's input. Longer samples are trained on as random crops
        and answered with the mean over half-overlapping windows; shorter ones are repeated.
    centering : the share of each bin's mean over a window that is taken from the window.
    activation : "tanh", "sigmoid" or "relu".
    pooling : None, or "mean", "max", "std" or several, over time after the last convolution.
    dropout : the share of the output layer's inputs that training zeroes.
    optimizer : "sgd" or "adam".
    learning_rate : None is 0.01 for "sgd" and 0.001 for "adam".
    schedule : "constant", or "cosine", which warms up and then falls to zero.
    momentum : the memory of the running gradient, in either optimiser.
    weight_decay : each step shrinks the kernels by this times the learning rate.
    batch_size, max_epochs : an epoch takes frames // n_frames crops from each sample.
    band_shift : training moves each crop up or down by at most this many bins.
    time_stretch : training plays each crop faster or slower by a factor of at most 1 plus this.
    layer : the hidden layer that `transform` exports. Pooling, if any, is the last one.
    random_state : a seed gives the same weights on every run on one kind of CPU.
    n_jobs : threads. None uses the allowed cores. It changes no result.

    Attributes
    ----------
    kernels_, biases_ : for each layer, the output layer last: (maps, width, channels), (maps,).
    mean_, scale_ : (bins,), which standardise the input.
    loss_curve_, error_curve_ : each epoch's weighted mean over its crops, as they were trained on.
    classes_, n_iter_ : the labels, and the number of epochs.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(6, 13, 190))
    >>> PatternCNN(max_epochs=2).fit(X, [0, 1, 2, 0, 1, 2]).transform(X).shape
    (6, 65)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_frames": [_COUNT],
        "centering": [Interval(Real, 0, 1, closed="both")],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "pooling": [None, str, tuple, list],
        "dropout": [_SHARE],
        "optimizer": [StrOptions(set(_LEARNING_RATES))],
        "learning_rate": [None, Interval(Real, 0, None, closed="neither")],
        "schedule": [StrOptions({"constant", "cosine"})],
        "momentum": [_SHARE],
        "weight_decay": [Interval(Real, 0, None, closed="left")],
        "batch_size": [_COUNT],
        "max_epochs": [_COUNT],
        "band_shift": [Interval(Integral, 0, 2**31, closed="left")],
        "time_stretch": [Interval(Real, 0, 1, closed="both")],
        "random_state": ["random_state"],
        "n_jobs": [None, Integral],
    }

    def __init__(
        self,
        maps: int | Sequence[int] = (3, 15, 65),
        *,
        widths: int | Sequence[int] = 10,
        hops: int | Sequence[int] = 4,
        n_frames: int = 190,
        centering: float = 0.0,
        activation: str = "tanh",
        pooling: str | Sequence[str] | None = None,
        dropout: float = 0.0,
        optimizer: str = "sgd",
        learning_rate: float | None = None,
        schedule: str = "constant",
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        batch_size: int = 32,
        max_epochs: int = 200,
        band_shift: int = 0,
        time_stretch: float = 0.0,
        layer: int = -1,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.maps = maps
        self.widths = widths
        self.hops = hops
        self.n_frames = n_frames
        self.centering = centering
        self.activation = activation
        self.pooling = pooling
        self.dropout = dropout
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.band_shift = band_shift
        self.time_stretch = time_stretch
        self.layer = layer
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_settings(self) -> None:
        """Raise ValueError if the settings describe no usable network. Needs no data."""
        self._validate_params()
        thread_count(self.n_jobs)
        hidden_layer(self._lay_out(n_bins=1, n_classes=2), self.layer)

    def fit(
        self,
        X: Samples,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        on_epoch: OnEpoch | None = None,
    ) -> Self:
        """Train from random weights, calling `on_epoch(epoch, loss, error)` after epoch 1, 2...

        A sample's crops share its weight, so a long sample counts no more than a short one.
        """
        self.check_settings()
        samples = self._samples(X, n_bins=None)
        labels = column_or_1d(y, warn=True)
        check_consistent_length(samples, labels)
        check_classification_targets(labels)
        weights = _check_sample_weight(sample_weight, labels, dtype=float, ensure_non_negative=True)
        classes, codes = np.unique(labels, return_inverse=True)
        used = np.flatnonzero(weights)
        if len(np.unique(codes[used])) < 2:
            raise ValueError("y has only one class with a weight above zero; two are needed")

        samples = [samples[i] for i in used]
        network = self._lay_out(len(samples[0]), len(classes))
        mean, scale = bin_statistics(samples)
        crops = Crops(samples, codes[used], weights[used], mean, scale, int(self.n_frames))
        parameters, curves = self._train(network, crops, on_epoch)
        self._adopt(network, classes, mean, scale, *unpack(network, parameters), curves)
        return self

    def logits(self, X: Samples) -> Array:
        """Return the output layer before the softmax: (n_samples, n_classes), even for two."""
        check_is_fitted(self)
        return self._activations(X, output_of(self._network.layers[-1]))

    def decision_function(self, X: Samples) -> Array:
        """Return the logits; for two classes, the second minus the first."""
        logits = self.logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Samples) -> Array:
        """Return the softmax of the logits: (n_samples, n_classes)."""
        return softmax(self.logits(X).astype(float), axis=1)

    def predict(self, X: Samples) -> Array:
        """Return the likeliest label of each sample."""
        best = self.logits(X).argmax(axis=1)
        return self.classes_[best]

    def transform(self, X: Samples, layer: int | None = None) -> Array:
        """Return a hidden layer's activations (None: the `layer` setting), map after map."""
        check_is_fitted(self)
        place = hidden_layer(self._network, self.layer if layer is None else layer)
        return self._activations(X, place)

    def to_state(self) -> State:
        check_is_fitted(self)
        return {
            "settings": saved_settings(self.get_params()),
            "classes": self.classes_.tolist(),
            "mean": self.mean_,
            "scale": self.scale_,
            "layers": [
                {"kernels": kernels, "biases": biases}
                for kernels, biases in zip(self.kernels_, self.biases_, strict=True)
            ],
            "curves": np.array([self.loss_curve_, self.error_curve_]),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(**with_tuples(dict(state["settings"])))
        model.check_settings()
        classes = np.array(state["classes"])
        if classes.dtype == object or classes.ndim != 1 or len(set(classes)) < max(len(classes), 2):
            raise ValueError("classes are not two or more different labels")
        mean = checked_array(state, "mean", (None,), float)
        scale = checked_array(state, "scale", mean.shape, float)
        if not len(scale) or scale.min() <= 0:
            raise ValueError("scale is not positive")
        network = model._lay_out(len(mean), len(classes))
        if len(state["layers"]) != len(network.layers):
            raise ValueError(f"there are {len(state['layers'])} layers, not {len(network.layers)}")
        kernels, biases = unpack(network, aligned_zeros(network.n_parameters))
        for saved, kernel, bias in zip(state["layers"], kernels, biases, strict=True):
            kernel[:] = checked_array(saved, "kernels", kernel.shape, np.float32)
            bias[:] = checked_array(saved, "biases", bias.shape, np.float32)
        curves = checked_array(state, "curves", (2, None), float)
        model._adopt(network, classes, mean, scale, kernels, biases, curves)
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernels_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _lay_out(self, n_bins: int, n_classes: int) -> Network:
        maps = _for_each_layer("maps", self.maps, np.size(self.maps) or 1)
        widths = _for_each_layer("widths", self.widths, len(maps))
        hops = _for_each_layer("hops", self.hops, len(maps))
        pooling = [self.pooling] if isinstance(self.pooling, str) else list(self.pooling or [])
        if any(name not in POOLINGS or pooling.count(name) > 1 for name in pooling):
            raise SettingError(
                f"pooling cannot be {self.pooling!r}; use None or any of {', '.join(POOLINGS)}"
            )
        return lay_out(
            (n_bins, int(self.n_frames)),
            list(zip(maps, widths, hops, strict=True)),
            n_classes,
            centering=float(self.centering),
            activation=self.activation,
            pooling=pooling,
        )

    def _samples(self, X: Any, n_bins: int | None) -> list[Array]:
        """Return (bins, frames) views, all with `n_bins` (None when fitting: with the same)."""
        if not (isinstance(X, list | tuple) or getattr(X, "ndim", 2) > 2) or (
            len(X) and np.ndim(X[0]) < 2
        ):
            X = validate_data(self, X, reset=n_bins is None)[:, None]
        samples = [np.asarray(sample) for sample in X]
        if not samples:
            raise ValueError("X has no samples; at least one is needed")
        for index, sample in enumerate(samples):
            wanted = n_bins or len(samples[0])
            if sample.ndim != 2 or len(sample) != wanted or not sample.size:
                raise ValueError(
                    f"sample {index} has the shape {sample.shape}; "
                    f"X must be a list or stack of ({wanted} bins, frames) arrays, none empty"
                )
            if sample.dtype.kind not in "biuf":
                raise ValueError(f"sample {index} holds {sample.dtype}; real numbers are needed")
        return samples

    def _train(
        self, network: Network, crops: Crops, on_epoch: OnEpoch | None
    ) -> tuple[Array, Array]:
        """Return the trained parameters, and the loss and the error of each epoch."""
        from fastfeat.cnn.loops import Epoch  # Numba loads only once it is needed
        from fastfeat.cnn.optimizers import schedule
        from fastfeat.cnn.training import Trainer

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        batch_size = min(int(self.batch_size), len(crops))
        trainer = Trainer(
            network,
            *random_weights(network, rng),
            adam=self.optimizer == "adam",
            momentum=float(self.momentum),
            weight_decay=float(self.weight_decay),
            batch_size=batch_size,
            n_threads=thread_count(self.n_jobs),
        )
        rate = self.learning_rate or _LEARNING_RATES[self.optimizer]
        n_batches, n_classes = math.ceil(len(crops) / batch_size), network.layers[-1]["maps"]
        curves = []
        for index in range(self.max_epochs):
            progress = (index + (np.arange(n_batches) + 0.5) / n_batches) / self.max_epochs
            epoch = Epoch(
                crops.frames.ravel(),
                crops.draw(rng, self.band_shift, self.time_stretch),
                float(self.dropout),
                batch_size,
                first_step=index * n_batches,
                rates=rate * schedule(self.schedule, progress),
                losses=np.empty(len(crops)),
                guesses=np.empty(len(crops), np.int64),
            )
            trainer.run(epoch)
            loss = float(np.mean(epoch.crops["weight"] * epoch.losses))
            error = float(np.mean(epoch.crops["weight"] * (epoch.guesses != epoch.crops["label"])))
            parameters = trainer.optimizer.parameters
            if not (loss < _DIVERGED * math.log(n_classes) and np.isfinite(parameters).all()):
                raise SettingError(
                    f"training diverged in epoch {index + 1} (loss {loss:.3g}); "
                    f"set learning_rate below {rate:g}"
                )
            curves.append((loss, error))
            if on_epoch:
                on_epoch(index + 1, loss, error)
        return parameters, np.transpose(curves)

    def _adopt(
        self,
        network: Network,
        classes: Array,
        mean: Array,
        scale: Array,
        kernels: list[Array],
        biases: list[Array],
        curves: Array,
    ) -> None:
        self.classes_, self.mean_, self.scale_ = classes, mean, scale
        self.kernels_, self.biases_ = kernels, biases
        self.loss_curve_, self.error_curve_ = curves.tolist()
        self.n_iter_ = len(self.loss_curve_)
        self._network = network
        self._transposed = pack(network, kernels, biases, transposed=True)

    def _activations(self, X: Samples, place: Place) -> Array:
        from fastfeat.cnn.inference import activations

        samples, n_threads = self._samples(X, len(self.mean_)), thread_count(self.n_jobs)
        return activations(
            self._network, self._transposed, place, samples, self.mean_, self.scale_, n_threads
        )


def _for_each_layer(name: str, value: Any, n_layers: int) -> list[int]:
    numbers = np.asarray(value)
    if (
        numbers.dtype.kind not in "iu"
        or numbers.shape not in [(), (n_layers,)]
        or numbers.min() < 1
    ):
        raise SettingError(
            f"{name} cannot be {value!r}; "
            f"use a positive integer, or one for each of the {n_layers} layers"
        )
    return np.broadcast_to(numbers, n_layers).tolist()
