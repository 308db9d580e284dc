"""Rerun Li, Chan and Chun (2010), then apply their remedies: python -m bench.li DATA."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from fastfeat.model.calibration import head_fitter
from fastfeat.model.corpus import Indices
from fastfeat.model.head import Head
from matplotlib.figure import Figure

import fastfeat as ff
from bench.experiments import Experiment, options, percent
from fastfeat.audio.augmentation import AUGMENTATION_SETTINGS
from fastfeat.data.folds import grouped_folds
from fastfeat.model.settings import resolve
from fastfeat.model.training import describe
from fastfeat.parallel.cache import digest
from fastfeat.storage import State

CHOICES: dict[str, dict[str, Any]] = {
    "The paper's: 3-genre networks, 3 layers, width 10": {},
    "4-genre networks": {"subsets": 4},
    "2 layers": {"maps": [3, 15]},
    "4 layers, the last of width 1": {"maps": [3, 15, 65, 65], "widths": [10, 10, 10, 1]},
    "Width 5": {"widths": 5},
    "Width 15 (8 in the last layer)": {"widths": [15, 15, 8]},
}
_COPIES = {"key_shifts": [-1, 1], "tempos": [0.9, 1.1], "max_epochs": 40}  # as many steps as before
_MEL = {"classifier": "svm", **_COPIES, "front_end": "mel"}
REMEDIES: dict[str, tuple[str, dict[str, Any]]] = {
    "The paper's system, `li`": ("li", {}),
    "+ an SVM for the tree": ("li", {"classifier": "svm"}),
    "+ copies a semitone and 10% of tempo either way": ("li", {"classifier": "svm", **_COPIES}),
    "+ chroma for the MFCCs, or": ("li", {"classifier": "svm", **_COPIES, "front_end": "chroma"}),
    "+ mel bands for the MFCCs": ("li", _MEL),
    "+ one wide ReLU network, with pooling, dropout and Adam; no copies": (
        "cnn",
        {"centering": 0.0, "band_shift": 0, "time_stretch": 0.0},
    ),
    "+ key and tempo changes within each crop": ("cnn", {"centering": 0.0}),
    "+ most of each band's mean removed: `cnn`": ("cnn", {}),
}
SCORES = ["Training windows", "Training songs", "**Held-out windows**", "**Held-out songs**"]


class Songs:
    """The data in memory, so that each of the many trainings need not decode it."""

    def __init__(self, experiment: Experiment) -> None:
        self.data = experiment.data
        self.labels = np.array(self.data.labels)
        self.codes = np.unique(self.labels, return_inverse=True)[1]

    @cached_property
    def clips(self) -> list[Any]:
        return [ff.read_audio(clip) for clip in self.data.clips]

    def random_split(self, seed: int) -> tuple[Indices, Indices]:
        return grouped_folds(self.codes, np.arange(len(self.codes)), 5, seed)[0]

    def tuning_split(self, seed: int) -> tuple[Indices, Indices]:
        train, valid = (np.flatnonzero(np.array(self.data.splits) == s) for s in ("train", "valid"))
        return (train, valid) if len(train) and len(valid) else self.random_split(seed)

    def fit(self, preset: str, settings: dict[str, Any], songs: Indices, seed: int) -> Any:
        model = ff.AudioClassifier(preset, settings=settings, random_state=seed)
        groups = [self.data.groups[song] for song in songs]
        return model.fit([self.clips[song] for song in songs], self.labels[songs], groups)

    def described(self, model: Any, songs: Indices) -> list[State]:
        plain = {**model.trained_.pipeline.settings, **AUGMENTATION_SETTINGS}
        clips = [self.clips[song] for song in songs]
        return list(
            describe(model.trained_.pipeline.with_settings(plain), clips, model.runner()).values()
        )

    def accuracy(self, head: Head, described: list[State], songs: Indices) -> list[float]:
        """Return the accuracy of the windows, before the vote, and of the songs, after it."""
        pairs = zip(described, self.codes[songs], strict=True)
        windows = np.concatenate(
            [head.scorer(clip["rows"]).argmax(1) == code for clip, code in pairs]
        )
        voted = head.clip_scores(described).argmax(1) == self.codes[songs]
        return [round(windows.mean(), 4), round(voted.mean(), 4)]

    def train_and_validate(self, preset: str, settings: dict[str, Any], seed: int) -> list[float]:
        sides = self.tuning_split(seed)
        model = self.fit(preset, settings, sides[0], seed)
        return [
            x
            for side in sides
            for x in self.accuracy(model.trained_.head, self.described(model, side), side)
        ]

    def withhold(self, seed: int) -> list[list[float]]:
        sides = self.random_split(seed)
        model = self.fit("li", {"withheld": 0.0}, sides[0], seed)
        described = [self.described(model, side) for side in sides]
        everyone, codes = described[0] + described[1], self.codes[np.concatenate(sides)]
        settings = model.trained_.pipeline.settings
        (saw_all,) = head_fitter(everyone, codes, settings, seed, 1)(np.arange(len(codes)), [1])
        return [
            [x for part in zip(described, sides, strict=True) for x in self.accuracy(head, *part)]
            for head in (saw_all, model.trained_.head)
        ]

    def error_curve(self, n_genres: int, seed: int) -> list[float]:
        rock = "rock" if "rock" in self.labels else "country"
        genres = ["classical", "jazz", rock, "disco", "pop", "blues"][:n_genres]
        kept = self.random_split(seed)[0]
        songs = kept[np.isin(self.labels[kept], genres)]
        model = self.fit("li", {"subsets": None, "withheld": 0.0}, songs, seed)
        return np.round(model.trained_.pipeline.features.parts()[0].error_curve_, 3).tolist()


@click.command()
@options
def main(data: str, repeats: int, out: Path, publish: bool) -> None:
    """DATA is a GTZAN folder or manifest. Run it again to resume."""
    experiment = Experiment("li", data, out, publish)
    songs = Songs(experiment)

    def repeated(method: str, *arguments: Any, recipe: tuple[str, Any] = ("li", {})) -> np.ndarray:
        run = {"part": method, "arguments": arguments, "settings": digest(resolve(*recipe))[:8]}
        compute = partial(getattr(songs, method), *arguments)
        return np.array(
            [experiment.result({**run, "seed": s}, partial(compute, s)) for s in range(repeats)]
        )

    def scores(recipe: tuple[str, dict[str, Any]]) -> list[str]:
        return list(map(percent, repeated("train_and_validate", *recipe, recipe=recipe).T))

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="training error (%)")
    for n_genres in (3, 4, 5, 6):
        curve = 100 * repeated("error_curve", n_genres).mean(axis=0)
        axes.plot(np.arange(1, len(curve) + 1), curve, label=f"{n_genres} genres")
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    experiment.figure("li-curves", figure)

    rows = [[name, *scores(("li", settings))] for name, settings in CHOICES.items()]
    experiment.table("li-choices", ["Networks", *SCORES], rows)

    outcomes = zip(
        ("The networks only", "Everything"), repeated("withhold").swapaxes(0, 1), strict=True
    )
    rows = [[name, *map(percent, outcome.T)] for name, outcome in outcomes]
    header = [
        "20% withheld from",
        "The 80%: windows",
        "The 80%: songs",
        "The 20%: windows",
        "The 20%: songs",
    ]
    experiment.table("li-withheld", header, rows)

    rows = [[name, *scores(recipe)] for name, recipe in REMEDIES.items()]
    experiment.table("li-remedies", ["System", *SCORES], rows)


if __name__ == "__main__":
    main()
