"""Fit the ridge head to a stream of examples, and tune it on clips that it has not seen.

The first examples give the features' centre and scale, the penalty and the copies' weight. If
no more follow, each unit is scored as if it had been left out. Otherwise the rest are added to
sums and forgotten, and those of fold 0, which come last, are scored just before they are added.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.data.folds import linked_groups, members_of
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Floats
from fastfeat.linear.ridge import RowRidge, StreamingRidge
from fastfeat.model.examples import Example, HeldOut
from fastfeat.model.scorers import Linear, Scaler
from fastfeat.model.settings import Settings
from fastfeat.model.tasks import ClipTargets
from fastfeat.parallel.runner import Runner

ALPHAS = (0.0005, 0.002, 0.008, 0.03, 0.12, 0.5)  # times the number of features
COPY_WEIGHTS = (0.002, 0.02, 0.15, 1.0)
_ROBUSTNESS = 0.5  # how much the held-out copies count in tuning, beside the clips
# An alpha and two weights to tune from. Heavy copies pay off only together with a larger alpha.
_STARTS = ((0.008, 0.15, 0.15), (0.03, 1.0, 1.0))
_CLEAR_GAIN = 0.01  # a smaller one is likely to be chance
BLOCK_ROWS = 1024
TUNING_BLOCKS = 3
_TITLE = "Fitting the classifier"


class _Block(NamedTuple):
    """Examples whose features have been moved into one matrix."""

    features: Floats
    examples: list[Example]


class RidgeFit:
    """One fit. Tuning narrows down `alphas`, and chooses a weight for each kind of copy."""

    def __init__(self, targets: ClipTargets, settings: Settings, runner: Runner) -> None:
        self.targets, self.vote, self.runner = targets, settings.vote, runner
        self.clip_weights = targets.weights()
        self.alphas = [settings.alpha] if settings.alpha else list(ALPHAS)
        self.weights_to_try = [settings.copy_weight] if settings.copy_weight else COPY_WEIGHTS
        self.copy_weights = [settings.copy_weight or usual for usual in _STARTS[0][1:]]

    def run(self, examples: Iterable[Example]) -> tuple[Linear, list[HeldOut]]:
        """Return the scorer, and the scores of the held-out examples."""
        blocks, first = _in_blocks(examples), []
        for block in blocks:
            first.append(block)
            # Past this, the Gram matrix over features is the smaller one.
            if len(first) > max(block.features.shape[1] / BLOCK_ROWS, 2 * TUNING_BLOCKS):
                return self._stream(first, blocks)
        self.runner.release()
        self.runner.progress(_TITLE, 0, 2)
        with blas_threads(self.runner.n_threads):
            scaler = Scaler.fit([x.features for x in first], [self._weights([x]) for x in first])
            ridge = RowRidge([block.features for block in first])
            self._tune(ridge, first[:TUNING_BLOCKS]) or self._tune(ridge, first)
            self.runner.progress(_TITLE, 1, 2)
            choice = self.alphas[-1], self.copy_weights
            duals, intercept, held = self._leave_out(ridge, first, *choice)
            scorer = scaler.linear(ridge.coefficients(duals), intercept)
        self.runner.progress(_TITLE, 2, 2)
        return scorer, held

    def _stream(self, first: list[_Block], rest: Iterator[_Block]) -> tuple[Linear, list[HeldOut]]:
        n_threads, n_features = self.runner.n_threads, first[0].features.shape[1]
        with blas_threads(n_threads):
            scaler = Scaler.fit([x.features for x in first], [self._weights([x]) for x in first])
            self._tune(RowRidge([x.features for x in first[:TUNING_BLOCKS]]), first[:TUNING_BLOCKS])
        ridge = StreamingRidge(n_features, len(self.targets.classes), n_threads)
        trials: dict[float, tuple[Linear, list[HeldOut]]] = {}
        seen: set[int] = set()
        # Popped, so that each block's memory is free once it has been added.
        waiting = (first.pop(0) for _ in range(len(first)))
        for block in chain(waiting, (_Block(scaler(x.features), x.examples) for x in rest)):
            if block.examples[0].fold:
                seen.update(example.fingerprint for example in block.examples)
            elif not trials:
                with blas_threads(n_threads):
                    trials = {x: (Linear(*ridge.solve(x * n_features)), []) for x in self.alphas}
            with blas_threads(1):
                for scorer, held in trials.values():
                    pairs = _split(block.examples, scorer(block.features))
                    unseen = (pair for pair in pairs if pair[0].fingerprint not in seen)
                    held += [HeldOut.of(*pair, self.vote) for pair in unseen]
                weights = self._weights([block], self.copy_weights)
                ridge.add(block.features, self._aims([block]), weights)
        self.runner.release()
        self.runner.progress(_TITLE, 0, 1)
        scored = {alpha: held for alpha, (_, held) in trials.items() if held}
        alpha = min(scored, key=lambda x: self.targets.loss(scored[x]), default=self.alphas[-1])
        with blas_threads(n_threads):
            scorer = scaler.linear(*ridge.solve(alpha * n_features))
        self.runner.progress(_TITLE, 1, 1)
        return scorer, scored.get(alpha, [])

    def _tune(self, ridge: RowRidge, blocks: list[_Block]) -> bool:
        """Walk downhill over the choices, if any of these examples can be held out."""
        if all(example.fold < 0 for block in blocks for example in block.examples):
            return False

        kinds = {kind for block in blocks for x in block.examples for kind in x.kinds.tolist()}
        axes = [self.alphas, *(self.weights_to_try if kind in kinds else [1] for kind in (1, 2))]

        @cache
        def loss(alpha: float, *copy_weights: float) -> float:
            held = self._leave_out(ridge, blocks, alpha, copy_weights)[2]
            copies = [HeldOut(x.clip, x.weight, row) for x in held for row in x.copies]
            robustness = self.targets.loss(copies) if copies else 0
            return self.targets.loss(held) + _ROBUSTNESS * robustness

        alpha, *self.copy_weights = _downhill(loss, axes, _STARTS)
        self.alphas = [alpha]
        return True

    def _leave_out(
        self, ridge: RowRidge, blocks: list[_Block], alpha: float, copy_weights: Sequence[float]
    ) -> tuple[Floats, Floats, list[HeldOut]]:
        examples = [example for block in blocks for example in block.examples]
        units = linked_groups([x.unit for x in examples], [x.fingerprint for x in examples])
        units[[example.fold < 0 for example in examples]] = -1
        groups = members_of(np.repeat(units, [len(example.weights) for example in examples]))
        penalty, weights = alpha * blocks[0].features.shape[1], self._weights(blocks, copy_weights)
        duals, intercept, scores = ridge.solve(self._aims(blocks), weights, penalty, groups)
        held = [HeldOut.of(*x, self.vote) for x in _split(examples, scores) if x[0].fold >= 0]
        return duals, intercept, held

    def _aims(self, blocks: list[_Block]) -> Floats:
        clips = [[x.clip] * len(x.weights) for block in blocks for x in block.examples]
        return self.targets.matrix(np.concatenate(clips))

    def _weights(
        self, blocks: list[_Block], copy_weights: Sequence[float] = (1, 1)
    ) -> NDArray[np.float64]:
        examples = (example for block in blocks for example in block.examples)
        return np.concatenate(
            [x.weighted(copy_weights) * self.clip_weights[x.clip] for x in examples]
        )


def _downhill(
    loss: Callable[..., float], axes: Sequence[Sequence[float]], starts: Sequence[Sequence[float]]
) -> list[float]:
    """From the better of two starts, go along each axis of a grid while the loss clearly falls."""
    best, other = (
        [x if x in axis else axis[0] for x, axis in zip(start, axes, strict=True)]
        for start in starts
    )
    if loss(*other) < (1 - _CLEAR_GAIN) * loss(*best):
        best = other
    for index, axis in enumerate(axes):
        place = axis.index(best[index])
        for values in (axis[place + 1 :], axis[:place][::-1]):
            for value in values:
                trial = [*best[:index], value, *best[index + 1 :]]
                if loss(*trial) > (1 - _CLEAR_GAIN) * loss(*best):
                    break
                best = trial
            if best[index] != axis[place]:
                break
    return best


def _in_blocks(examples: Iterable[Example]) -> Iterator[_Block]:
    for _, run in groupby(examples, lambda example: example.fold == 0):
        waiting: list[Example] = []
        count = 0
        for example in chain(run, [None]):
            if waiting and (example is None or count >= BLOCK_ROWS):
                features = np.concatenate([one.features for one in waiting])
                block = _Block(features, [one.without_features() for one in waiting])
                waiting, count = [], 0
                yield block
            if example:
                waiting.append(example)
                count += len(example.weights)


def _split(examples: list[Example], rows: Floats) -> Iterator[tuple[Example, Floats]]:
    ends = np.cumsum([len(example.weights) for example in examples])
    return zip(examples, np.split(rows, ends[:-1]), strict=True)
