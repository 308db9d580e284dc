"""Turn the paths on a command line into clips, training sets and models."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from fastfeat.cli.terminal import Terminal
from fastfeat.data.dataset import Dataset
from fastfeat.data.folders import AUDIO_SUFFIXES, find_audio
from fastfeat.data.reader import read_dataset
from fastfeat.errors import DataError, ModelFileError
from fastfeat.model.loading import load_plain
from fastfeat.model.trained import TrainedEncoder, TrainedModel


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


def model_file(path: str) -> tuple[str, Any]:
    """Open a model file, and say so if the audio has been given in its place."""
    if os.path.isdir(path) or path.lower().endswith(AUDIO_SUFFIXES):  # noqa: PTH112
        raise click.UsageError(f"{path}: a model file is needed here; make one with fastfeat train")
    return load_plain(path)


def load_classifier(path: str) -> TrainedModel:
    """Open a model that can label audio."""
    kind, model = model_file(path)
    if not isinstance(model, TrainedModel):
        raise ModelFileError(
            f"{path}: its kind is {kind}, not a classifier of audio; make one with fastfeat train"
        )
    return model


def load_encoder(path: str) -> TrainedEncoder:
    """Open an encoder, or take the one within a classifier."""
    kind, model = model_file(path)
    if not isinstance(model, TrainedEncoder):
        raise ModelFileError(
            f"{path}: holds a {kind}, which reads arrays, not audio; "
            "make an encoder with fastfeat learn"
        )
    return model.features()
