"""`fastfeat demo`: the whole job, on music that it synthesises."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastfeat.audio.band import BASE_RATE
from fastfeat.audio.decoders.sources import Samples
from fastfeat.cli import inputs
from fastfeat.cli.formats import EVENT_COLUMNS, Table, event_record
from fastfeat.cli.music import STYLES, compose
from fastfeat.cli.options import Job
from fastfeat.cli.summaries import summary
from fastfeat.data.dataset import Dataset
from fastfeat.data.events import Event
from fastfeat.evaluation.protocols import score_splits
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.runner import Runner

_TRAINING_PIECES, _TEST_PIECES = 20, 10  # of each style
_SECONDS = 6.0
_EXAMPLES = 5
_NEXT = """
Next, put your own audio in one subfolder a class, such as music/jazz and music/rock:

  fastfeat evaluate music              see how well it can be told apart
  fastfeat train music -o music.ffm    train a model
  fastfeat predict music.ffm song.mp3  label new files"""


def demo(job: Job, **choices: Any) -> None:
    rng = np.random.default_rng(choices["seed"])
    styles = list(STYLES) * (_TRAINING_PIECES + _TEST_PIECES)
    with job.start() as (terminal, runner):
        recipe = inputs.recipe(**choices)
        pieces = []
        for style in styles:
            pieces.append((compose(style, _SECONDS, rng, BASE_RATE), BASE_RATE))
            terminal.progress("Composing", len(pieces), len(styles))
        sides = np.split(np.arange(len(pieces)), [_TRAINING_PIECES * len(STYLES)])
        evaluation = score_splits(recipe, Dataset.of(pieces, styles), runner, [tuple(sides)])
        truth, found = _detection(rng, choices["seed"], runner)
    print(f"Composed {len(pieces)} pieces in {len(STYLES)} styles; a third were held out.\n")
    print(summary(evaluation))
    print(f"\nFrom {_EXAMPLES} examples of a whistle, a detector looked for it in new music.")
    print("It was put at " + ", ".join(f"{time:.1f} s" for time in truth) + ", and was found at:\n")
    table = Table(EVENT_COLUMNS[1:], [""], ["whistle"])
    for event in found:
        table.row(event_record("", event))
    print(_NEXT)


def _detection(rng: np.random.Generator, seed: int, runner: Runner) -> tuple[Any, list[Event]]:
    """Return when a whistle was laid over some music, and what a small detector found there."""

    def whistle() -> Samples:
        time = np.arange(round(rng.uniform(0.5, 0.7) * BASE_RATE)) / BASE_RATE
        pitch = rng.uniform(1700, 2000) * (1 + time / 2 + np.sin(60 * time) / 20)
        wave = np.sin(2 * np.pi * pitch.cumsum() / BASE_RATE) * np.hanning(len(time)) ** 0.3
        return wave.astype(np.float32)

    heard, new = ([compose(x, _SECONDS, rng, BASE_RATE) for x in STYLES] for _ in range(2))
    clips = [(samples, BASE_RATE) for samples in [*heard, *(whistle() for _ in range(_EXAMPLES))]]
    data = Dataset.of(clips, ["background"] * len(heard) + ["whistle"] * _EXAMPLES)
    recipe = Recipe.of(overrides={"copies": 1, "n_atoms": 16}, seed=seed, task="events")
    model = train(recipe, replace(data, task="events"), runner)
    music, times = np.concatenate(new), np.arange(3) * 7 + rng.uniform(1, 5, 3)
    for time in times:
        sound = whistle() * music.std()
        music[round(time * BASE_RATE) :][: len(sound)] += sound
    return times, model.detect([(music, BASE_RATE)], runner)[0] or []
