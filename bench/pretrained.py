"""fastfeat beside frozen Whisper and BirdNET: python -m bench.pretrained FOLDER.

FOLDER has esc50.csv, speech_commands.csv and nips4b.csv, with the splits train and test. Every
system gets fastfeat's ridge head, tuned on the training clips. It needs the extra `pretrained`.
"""

from __future__ import annotations

import timeit
from collections.abc import Callable
from functools import cache, partial
from inspect import getsource
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.metrics import average_precision_score

from bench.experiments import Experiment, cell, options, percent, settings_key
from bench.pages import rough
from bench.pretrained_peers import BirdNET, Whisper
from bench.provenance import PATCH_MODELS
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import linked_groups
from fastfeat.model.examples import Example
from fastfeat.model.model import Model
from fastfeat.model.ridge_head import RidgeFit
from fastfeat.model.settings import resolve
from fastfeat.model.tasks import targets_of
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.cache import digest
from fastfeat.parallel.runner import Runner
from fastfeat.parallel.threads import thread_count

CODE = (*PATCH_MODELS, "bench/pretrained_peers.py")
# The peers hear no degraded copies of the training clips, so fastfeat is also shown without them.
OURS: dict[str, dict[str, Any]] = {"fastfeat": {}, "fastfeat, `copies=0`": {"copies": 0}}
PEERS = {"Whisper base": Whisper, "BirdNET 2.4": BirdNET}
COLUMNS = {  # the set, and how many examples of a class are trained on
    "ESC-50": ("esc50", None),
    "ESC-50, 5 a class": ("esc50", 5),
    "Speech Commands": ("speech_commands", None),
    "NIPS4B (mean average precision)": ("nips4b", None),
}
DRAWS = 3  # of the few examples
TIMED_CLIPS = 24

Scored = tuple[np.ndarray, np.ndarray]  # the classes, and each test clip's scores for them


class Ours:
    """The default preset, with some settings changed."""

    def __init__(self, settings: dict[str, Any], scratch: Path) -> None:
        self.settings, self.scratch = settings, scratch
        self.key = {"settings": settings_key("default", settings)}
        self.models: dict[str, Model] = {}

    def scores(self, data: Dataset, kept: Indices, held: Indices) -> Scored:
        model = self._trained(data.take(kept))
        return model.classes, model.predict_proba(data.take(held).clips)

    def on_one_core(self, data: Dataset) -> tuple[Callable[[list[Any]], Any], int]:
        """Return what labels some files, and its size in bytes."""
        model, file = self._trained(data.select(["train"])), self.scratch / "fastfeat.ffm"
        model.save(file)
        return partial(model.predict, runner=Runner(n_jobs=1)), file.stat().st_size

    def _trained(self, data: Dataset) -> Model:
        if (key := digest(data.clips)) not in self.models:
            recipe = Recipe.of(overrides=self.settings, task=data.task)
            self.models[key] = train(recipe, data, Runner(on_error="skip"))
        return self.models[key]


class Peer:
    """A frozen network under the ridge head. Its features are kept in the scratch folder."""

    def __init__(self, network: type[Whisper | BirdNET], scratch: Path) -> None:
        self.network, self.scratch, self.key = network, scratch, {}

    def features(self, data: Dataset) -> np.ndarray:
        key = digest(getsource(self.network), data.clips)[:12]
        file = self.scratch / f"{self.network.__name__}-{key}.npy"
        if not file.exists():
            np.save(file, self.network(thread_count())(data.clips))
        return np.load(file)

    def scores(self, data: Dataset, kept: Indices, held: Indices) -> Scored:
        features, training, zero = self.features(data), data.take(kept), np.zeros(1, np.intp)
        targets, units = targets_of(training), linked_groups(training.groups)
        examples = [
            Example(row[None], np.ones(1), zero, zero, clip, clip=clip, unit=units[clip], fold=1)
            for clip, row in enumerate(features[kept])
        ]
        scorer, _ = RidgeFit(targets, resolve("default"), Runner()).run(examples)
        return targets.classes, scorer(features[held])

    def on_one_core(self, data: Dataset) -> tuple[Callable[[list[Any]], Any], int]:
        """Return what encodes some files, and its size in bytes. The head adds little to either."""
        network = self.network(n_threads=1)
        return network, network.n_bytes


def figure(scored: Scored, labels: list[Any]) -> float:
    """Return the accuracy or, for tags, the mean average precision of those on both sides."""
    classes, scores = scored
    if not isinstance(labels[0], tuple):
        return float(np.mean(classes[scores.argmax(axis=1)] == labels))
    truth = np.array([[tag in tags for tag in classes] for tags in labels])
    return float(average_precision_score(truth[:, truth.any(0)], scores[:, truth.any(0)]))


def accuracy(system: Ours | Peer, data: Dataset, per_class: int | None) -> list[float]:
    """Return the figure on the test split, for the whole training split or for each draw."""
    kept, held, labels = data.in_splits(["train"]), data.in_splits(["test"]), data.labels
    draws = [kept]
    if per_class:
        classes = [[row for row in kept if labels[row] == name] for name in sorted(set(labels))]
        draws = [
            np.concatenate([rng.permutation(rows)[:per_class] for rows in classes])
            for rng in map(np.random.default_rng, range(DRAWS))
        ]
    return [figure(system.scores(data, rows, held), data.take(held).labels) for rows in draws]


def cost(system: Ours | Peer, data: Dataset) -> dict[str, float]:
    """Return the speed from files on one core, warm and at its best of three, and the size."""
    sample = data.select(["test"]).take(range(TIMED_CLIPS)).opened(Runner())
    run, n_bytes = system.on_one_core(data)
    seconds = min(timeit.repeat(partial(run, sample.clips), number=1, repeat=4)[1:])
    return {"times real time": round(sum(sample.seconds) / seconds, 1), "MB": n_bytes / 1e6}


@click.command()
@options
@click.option("--scratch", type=Path, default=Path("results/pretrained"), help="For the features.")
@click.option("--prepare", is_flag=True, help="Compute the peers' features, and score nothing.")
def main(data: str, repeats: int, out: Path, publish: bool, scratch: Path, prepare: bool) -> None:
    """Run nothing beside it, unless with --prepare. Run it again to resume."""

    @cache
    def experiment(name: str) -> Experiment:
        return Experiment("pretrained", str(Path(data, f"{name}.csv")), out, publish, CODE)

    scratch.mkdir(parents=True, exist_ok=True)
    peers = {name: Peer(network, scratch) for name, network in PEERS.items()}
    if prepare:
        for peer in peers.values():
            for name, _ in COLUMNS.values():
                peer.features(experiment(name).data)
        return
    rows, timed = [], experiment("esc50")
    for title, system in ({x: Ours(OURS[x], scratch) for x in OURS} | peers).items():
        run, row = {"system": title, **system.key}, [title]
        for name, per_class in COLUMNS.values():
            compute = partial(accuracy, system, experiment(name).data, per_class)
            row.append(percent(experiment(name).result({**run, "per class": per_class}, compute)))
        costs = timed.result({**run, "part": "cost"}, partial(cost, system, timed.data))
        rows.append([*row, cell(costs, "times real time", rough), cell(costs, "MB", rough)])
    timed.table("pretrained", ["System", *COLUMNS, "Times real time, one core", "MB"], rows)


if __name__ == "__main__":
    main()
