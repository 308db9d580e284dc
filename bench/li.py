"""Rerun Li, Chan and Chun (2010), then apply their remedies: python -m bench.li DATA."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

import fastfeat as ff
from bench.experiments import Experiment, options, percent, settings_key
from bench.provenance import ALL_MODELS
from fastfeat.audio.augmentation import Augmentation
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import grouped_folds
from fastfeat.model.classes import ClassTargets
from fastfeat.model.examples import Example, HeldOut, make_example, plan_recordings
from fastfeat.model.model import Model
from fastfeat.model.other_heads import fit_estimator
from fastfeat.model.scorers import Scorer
from fastfeat.model.settings import resolve
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.runner import Runner

GTZAN_SUBSETS = [  # section 4.2
    ["blues", "classical", "country"],
    ["disco", "hiphop", "jazz"],
    ["metal", "pop", "reggae"],
    ["blues", "metal", "rock"],
]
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


def paper_subsets(classes: list[str]) -> list[list[str]] | None:
    """Return the paper's four subsets, as the classes spell them, if those are GTZAN's ten."""
    genres = [name.lower().replace("-", "").replace(" ", "") for name in classes]
    if sorted(genres) != sorted(set().union(*GTZAN_SUBSETS)):
        return None
    return [[classes[genres.index(genre)] for genre in subset] for subset in GTZAN_SUBSETS]


class Songs:
    """The data in memory, so that each of the many trainings need not decode it."""

    def __init__(self, experiment: Experiment) -> None:
        self.data = experiment.data
        self.labels = np.array(self.data.labels)
        self.targets = ClassTargets.of(self.data.labels)
        self.codes, self.runner = self.targets.codes, Runner()

    @cached_property
    def decoded(self) -> Dataset:
        clips = [ff.read_audio(clip) for clip in self.data.clips]
        return replace(self.data, clips=clips).opened(self.runner)

    def random_split(self, seed: int) -> tuple[Indices, Indices]:
        return grouped_folds(self.codes, np.arange(len(self.codes)), 5, seed)[0]

    def tuning_split(self, seed: int) -> tuple[Indices, Indices]:
        kept, held = (np.flatnonzero(np.array(self.data.splits) == s) for s in ("train", "valid"))
        return (kept, held) if len(kept) and len(held) else self.random_split(seed)

    def fit(self, preset: str, settings: dict[str, Any], songs: Indices, seed: int) -> Model:
        subsets = paper_subsets(np.unique(self.labels[songs]).tolist())
        if subsets and resolve(preset, settings).subsets == 3:
            settings = {**settings, "subsets": subsets}
        return train(Recipe.of(preset, settings, seed=seed), self.decoded.take(songs), self.runner)

    def examples(self, model: Model, songs: Indices) -> list[Example]:
        """Return the windows of each song, without copies."""
        plain = replace(model.encoder.settings, augmentation=Augmentation())
        encoder = replace(model.encoder, settings=plain)
        recordings = plan_recordings(encoder, self.decoded.take(songs), self.codes[songs])
        found = self.runner.each("", partial(make_example, encoder, None), recordings)
        return [replace(example, clip=int(songs[index])) for index, example in found]

    def accuracies(self, scorer: Scorer, vote: bool, sides: list[list[Example]]) -> list[float]:
        """Return each side's accuracy on windows, before the vote, and on songs, after it."""
        shares = []
        for side in sides:
            windows, songs = [], []
            for example in side:
                scores, code = scorer(example.features), self.codes[example.clip]
                windows.extend(scores.argmax(1) == code)
                songs.append(HeldOut.of(example, scores, vote).scores.argmax() == code)
            shares += [round(np.mean(windows), 4), round(np.mean(songs), 4)]
        return shares

    def train_and_validate(self, preset: str, settings: dict[str, Any], seed: int) -> list[float]:
        split = self.tuning_split(seed)
        model = self.fit(preset, settings, split[0], seed)
        sides = [self.examples(model, songs) for songs in split]
        return self.accuracies(model.head.scorer, model.head.vote, sides)

    def withhold(self, seed: int) -> list[list[float]]:
        split = self.random_split(seed)
        model = self.fit("li", {"withheld": 0.0}, split[0], seed)
        sides = [self.examples(model, songs) for songs in split]
        saw_all = fit_estimator(sides[0] + sides[1], self.targets, model.encoder.settings, seed, 1)
        return [self.accuracies(x, model.head.vote, sides) for x in (saw_all, model.head.scorer)]

    def error_curve(self, n_genres: int, seed: int) -> list[float]:
        rock = "rock" if "rock" in self.labels else "country"
        genres = ["classical", "jazz", rock, "disco", "pop", "blues"][:n_genres]
        kept = self.random_split(seed)[0]
        songs = kept[np.isin(self.labels[kept], genres)]
        model = self.fit("li", {"subsets": None, "withheld": 0.0}, songs, seed)
        return np.round(model.encoder.parts()[0].error_curve_, 3).tolist()


@click.command()
@options
def main(data: str, repeats: int, out: Path, publish: bool) -> None:
    """DATA is a GTZAN folder or manifest. Run it again to resume."""
    experiment = Experiment("li", data, out, publish, ALL_MODELS)
    songs = Songs(experiment)

    def repeated(method: str, *arguments: Any, recipe: tuple[str, Any] = ("li", {})) -> np.ndarray:
        run = {"part": method, "arguments": arguments, "settings": settings_key(*recipe)}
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
