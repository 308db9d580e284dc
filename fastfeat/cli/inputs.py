"""Turn the paths on a command line into clips, training sets and models."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from fastfeat.cli.terminal import Terminal
from fastfeat.data.dataset import Dataset
from fastfeat.data.folders import AUDIO_SUFFIXES, find_audio
from fastfeat.data.reader import read_dataset
from fastfeat.errors import DataError, ModelFileError
from fastfeat.model.model import Model

if TYPE_CHECKING:
    from fastfeat.model.training import Recipe


def audio_files(paths: Sequence[str]) -> list[str]:
    """Return the named files and the audio within the named folders."""
    files = list(find_audio(paths))
    if not files:
        raise DataError(f"{', '.join(paths)}: no audio files there (such as .wav, .flac or .mp3)")
    return files


def dataset(path: str, depth: int, terminal: Terminal) -> Dataset:
    """Read a folder or a manifest, and pass on what is odd about it."""
    found = read_dataset(path, depth=depth)
    for note in found.notes:
        terminal.note(note)
    return found


def chosen_splits(data: Dataset, names: list[str] | None) -> Dataset:
    """Select splits where taking them all unasked would mix training clips with test clips."""
    if names is None and len(data.split_names) > 1:
        raise click.UsageError(
            f"the manifest has the splits {', '.join(data.split_names)}; "
            "choose with --split, or take them all with --split all"
        )
    return data.select(names or ["all"])


def announce(labels: Sequence[str], terminal: Terminal) -> None:
    """Say how many clips each class has."""
    counts = ", ".join(f"{label} {count}" for label, count in sorted(Counter(labels).items()))
    terminal.note(f"Found {len(labels)} clips: {counts}")


def model_path(path: str) -> str:
    """Say so if the audio has been given in the place of a model file."""
    if os.path.isdir(path) or path.lower().endswith(AUDIO_SUFFIXES):  # noqa: PTH112
        raise click.UsageError(f"{path}: a model file is needed here; make one with fastfeat train")
    return path


def load_classifier(path: str) -> Model:
    """Open a model that can label audio."""
    model = Model.load(model_path(path))
    if not model.head:
        raise ModelFileError(f"{path}: an encoder has no labels; make a model with fastfeat train")
    return model


def recipe(
    preset: str | None, settings: dict[str, Any], seed: int, encoder: str | None = None
) -> Recipe:
    """Return what the options say to train with."""
    from fastfeat.model.training import Recipe  # predicting need not load the trainer

    shared = Model.load(model_path(encoder)).encoder if encoder else None
    return Recipe.of(preset or "default", settings, shared, seed)
