"""`fastfeat demo`: the whole job, on music that it synthesises."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastfeat.audio.band import BASE_RATE
from fastfeat.cli import inputs
from fastfeat.cli.music import STYLES, compose
from fastfeat.cli.options import Job
from fastfeat.cli.summaries import summary
from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.protocols import score_splits

_TRAINING_PIECES, _TEST_PIECES = 20, 10  # of each style
_SECONDS = 6.0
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
    print(f"Composed {len(pieces)} pieces in {len(STYLES)} styles; a third were held out.\n")
    print(summary(evaluation))
    print(_NEXT)
