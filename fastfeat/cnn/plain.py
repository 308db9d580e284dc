"""The network of Li, Chan and Chun (2010) without scikit-learn. Numba loads at first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfeat import checks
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
from fastfeat.storage import State, checked_array, saved_settings, with_tuples

OnEpoch = Callable[[int, float, float], object]

_LEARNING_RATES = {"sgd": 0.01, "adam": 0.001}
_DIVERGED = 50  # times the loss of guessing
_MAX_LAYERS = 1000


@dataclass(eq=False, repr=False)
class PlainNetwork:
    """The settings, the fitted arrays and the work of `PatternCNN`. Samples are (bins, frames)."""

    maps: int | Sequence[int] = (3, 15, 65)
    _: KW_ONLY
    widths: int | Sequence[int] = 10
    hops: int | Sequence[int] = 4
    n_frames: int = 190
    centering: float = 0.0
    activation: str = "tanh"
    pooling: str | Sequence[str] | None = None
    dropout: float = 0.0
    optimizer: str = "sgd"
    learning_rate: float | None = None
    schedule: str = "constant"
    momentum: float = 0.9
    weight_decay: float = 0.0
    batch_size: int = 32
    max_epochs: int = 200
    band_shift: int = 0
    time_stretch: float = 0.0
    layer: int = -1
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    def check_settings(self) -> None:
        """Raise SettingError, a ValueError, if no data could make the settings usable."""
        for name in ("n_frames", "batch_size", "max_epochs"):
            checks.whole(name, getattr(self, name))
        for name in ("centering", "time_stretch", "dropout", "momentum"):
            share = checks.number(name, getattr(self, name), most=1)
            if share == 1 and name in ("dropout", "momentum"):
                checks.refuse(name, "below 1", share)
        checks.whole("band_shift", self.band_shift, least=0)
        checks.number("weight_decay", self.weight_decay)
        checks.choice("activation", self.activation, ACTIVATIONS)
        checks.choice("optimizer", self.optimizer, _LEARNING_RATES)
        checks.choice("schedule", self.schedule, ("constant", "cosine"))
        if self.learning_rate is not None:
            checks.positive("learning_rate", self.learning_rate)
        checks.seed(self.random_state)
        thread_count(self.n_jobs)
        hidden_layer(self._lay_out(n_bins=1, n_classes=2), self.layer)

    def learn(
        self,
        samples: Iterable[ArrayLike],
        labels: Array,
        weights: Array,
        on_epoch: OnEpoch | None = None,
    ) -> Self:
        """Train from random weights, calling `on_epoch(epoch, loss, error)` after epoch 1, 2..."""
        self.check_settings()
        arrays, used = _checked(samples), np.flatnonzero(weights)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(np.unique(codes[used])) < 2:
            raise ValueError("y has only one class with a weight above zero; two are needed")
        arrays = [arrays[i] for i in used]
        network = self._lay_out(len(arrays[0]), len(classes))
        mean, scale = bin_statistics(arrays)
        crops = Crops(arrays, codes[used], weights[used], mean, scale, network.n_frames)
        parameters, curves = self._train(network, crops, on_epoch)
        self._adopt(network, classes, mean, scale, *unpack(network, parameters), curves)
        return self

    def logits(self, X: Iterable[ArrayLike]) -> Array:
        """Return the output layer before the softmax: (n_samples, n_classes), even for two."""
        return self._activations(X, output_of(self._network.layers[-1]))

    def transform(self, X: Iterable[ArrayLike], layer: int | None = None) -> Array:
        """Return a hidden layer's activations (None: the `layer` setting), map after map."""
        place = hidden_layer(self._network, self.layer if layer is None else layer)
        return self._activations(X, place)

    def to_state(self) -> State:
        return {
            "settings": saved_settings({one.name: getattr(self, one.name) for one in fields(self)}),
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
        model = cls(**with_tuples(state["settings"]))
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

    def _lay_out(self, n_bins: int, n_classes: int) -> Network:
        maps = _for_each_layer("maps", self.maps, range(1, _MAX_LAYERS + 1))
        widths = _for_each_layer("widths", self.widths, [len(maps)])
        hops = _for_each_layer("hops", self.hops, [len(maps)])
        names = [self.pooling] if isinstance(self.pooling, str) else self.pooling or []
        pooling = checks.several("pooling", names, range(4), checks.choice, POOLINGS)
        if len(set(pooling)) < len(pooling):
            checks.refuse("pooling", "a list without repeats", names)
        return lay_out(
            (n_bins, int(self.n_frames)),
            list(zip(maps, widths, hops, strict=True)),
            n_classes,
            centering=float(self.centering),
            activation=self.activation,
            pooling=pooling,
        )

    def _train(
        self, network: Network, crops: Crops, on_epoch: OnEpoch | None
    ) -> tuple[Array, Array]:
        """Return the trained parameters, and the loss and the error of each epoch."""
        from fastfeat.cnn.loops import Epoch  # Numba loads only once it is needed
        from fastfeat.cnn.optimizers import schedule
        from fastfeat.cnn.training import Trainer

        rng = checks.generator(self.random_state)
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

    def _activations(self, X: Iterable[ArrayLike], place: Place) -> Array:
        from fastfeat.cnn.inference import activations

        samples, n_threads = _checked(X, len(self.mean_)), thread_count(self.n_jobs)
        return activations(
            self._network, self._transposed, place, samples, self.mean_, self.scale_, n_threads
        )


def _for_each_layer(name: str, value: Any, counts: Sequence[int]) -> tuple[int, ...]:
    values = [checks.whole(name, value)] * counts[0] if np.isscalar(value) else value
    return checks.several(name, values, counts, checks.whole)


def _checked(X: Iterable[ArrayLike], n_bins: int | None = None) -> list[Array]:
    """Return (bins, frames) views, all with `n_bins` (None: with the same number)."""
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
