"""Turn the paths on a command line into clips, training sets and models."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from fastfeat.cli.terminal import Terminal, amount
from fastfeat.data.dataset import Dataset
from fastfeat.data.folders import AUDIO_SUFFIXES, find_audio
from fastfeat.data.reader import read_dataset
from fastfeat.data.rows import TASKS
from fastfeat.errors import DataError, ModelFileError
from fastfeat.model.model import Model

if TYPE_CHECKING:
    from fastfeat.model.training import Recipe

_READING = ("columns", "audio", "task", "depth")


def audio_files(paths: Sequence[str]) -> list[str]:
    """Return the named files and the audio within the named folders."""
    files = list(find_audio(paths))
    if not files:
        raise DataError(f"{', '.join(paths)}: no audio files there (such as .wav, .flac or .mp3)")
    return files


def dataset(path: str, choices: dict[str, Any], terminal: Terminal) -> Dataset:
    """Read DATA with the options for it, which leave `choices`, and pass on what is odd."""
    return datasets([path], choices, terminal)[0]


def datasets(paths: Sequence[str], choices: dict[str, Any], terminal: Terminal) -> list[Dataset]:
    """Read several DATA for one task: events if any has them, or else tags if any has them."""
    options = {name: choices.pop(name) for name in _READING}
    try:
        parts = [read_dataset(path, **options) for path in paths]
        options["task"] = max((part.task for part in parts), key=TASKS.index)
        for index, path in enumerate(paths):
            if parts[index].task != options["task"]:
                parts[index] = read_dataset(path, **options)
    except DataError as error:
        cause, _, option = str(error).partition("run again with ")
        if not option.startswith("--"):
            raise
        command = shlex.join(["fastfeat", *click.get_current_context().meta["arguments"]])
        raise DataError(f"{cause}run: {command} {option}") from error
    for note in chain(*(part.notes for part in parts)):
        terminal.note(note)
    return parts


def chosen_splits(data: Dataset, names: list[str] | None) -> Dataset:
    """Select splits where taking them all unasked would mix training clips with test clips."""
    if names is None and len(data.split_names) > 1:
        raise click.UsageError(
            f"the data has the splits {', '.join(data.split_names)}; "
            "choose with --split, or take them all with --split all"
        )
    return data.select(names or ["all"])


def announce(data: Dataset, terminal: Terminal) -> None:
    """Say what the task is, and how many clips have each label."""
    each = (label if isinstance(label, list | tuple) else [label] for label in data.labels)
    labels = [str(getattr(one, "label", one)) for one in chain.from_iterable(each)]
    counts = ", ".join(f"{label} {count}" for label, count in sorted(Counter(labels).items()))
    terminal.note(f"Found {amount(len(data), 'clip')} for the task {data.task}: {counts}")


def model_path(path: str) -> str:
    """Say so if the audio has been given in the place of a model file."""
    if os.path.isdir(path) or path.lower().endswith(AUDIO_SUFFIXES):  # noqa: PTH112
        raise click.UsageError(f"{path}: a model file is needed here; make one with fastfeat train")
    return path


def load_labeller(path: str) -> Model:
    """Open a model that can label audio."""
    model = Model.load(model_path(path))
    if not model.head:
        raise ModelFileError(f"{path}: an encoder has no labels; make a model with fastfeat train")
    return model


def recipe(
    preset: str | None,
    settings: dict[str, Any],
    seed: int,
    encoder: str | None = None,
    noise: Sequence[str] = (),
    task: str = "classes",
) -> Recipe:
    """Return what the options say to train with."""
    from fastfeat.model.training import Recipe  # predicting need not load the trainer

    shared = Model.load(model_path(encoder)).encoder if encoder else None
    return Recipe.of(
        preset or "default", settings, shared, seed, noise and audio_files(noise), task
    )
