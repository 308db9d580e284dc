"""Score a recipe on held-out clips, with everything fitted on the training side."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastfeat.audio.reading import Clip
from fastfeat.data.folds import (
    Split,
    grouped_folds,
    groups_per_class,
    linked_groups,
)
from fastfeat.errors import AudioWarning, DataError
from fastfeat.evaluation.results import Evaluation, Fold
from fastfeat.model.base import as_seed
from fastfeat.model.calibration import fit_head
from fastfeat.model.classifier import AudioClassifier
from fastfeat.model.corpus import Corpus, Indices, source_file
from fastfeat.model.head import Head, Scores
from fastfeat.model.pipeline import Pipeline
from fastfeat.model.survey import Survey, identify
from fastfeat.model.trained import TrainedModel
from fastfeat.model.training import describe, fit_pipeline
from fastfeat.parallel.cache import MemoryCache
from fastfeat.parallel.runner import Runner
from fastfeat.storage import State

_FOLD_MEMORY = 2**30  # spectrograms kept from one fold for the next


class _Trial:
    """The usable clips of a corpus, and the work that their folds share."""

    def __init__(self, model: AudioClassifier, corpus: Corpus) -> None:
        self.started = time.perf_counter()
        self.preset, self.settings, self.shared = model.plan()
        self.seed = as_seed(model.random_state)
        self.runner = runner = model.runner()
        runner.memory = MemoryCache(0 if self.shared else _FOLD_MEMORY)
        survey = Survey.of(corpus, runner)
        # One pass finds the silent clips and the copies before any fold is drawn.
        if self.shared:
            found = describe(self.shared, survey.corpus.clips, runner)
        else:
            found = dict(
                runner.each("Listening", identify, survey.corpus.clips, lambda: "identify")
            )
        self.survey = survey.take(np.array(list(found), np.intp))
        self.described = list(found.values())
        self.fingerprints = [clip["fingerprint"] for clip in self.described]

    def run(self, protocol: str, repeats: Sequence[Sequence[Split]]) -> Evaluation:
        corpus, runner, progress = self.survey.corpus, self.runner, self.runner.progress
        folds: list[Fold] = []
        total = sum(map(len, repeats))
        for repeat, splits in enumerate(repeats):
            for number, (kept, held) in enumerate(splits):
                progress("Folds", len(folds), total)
                outcome = self._fold(kept, held, self.seed + repeat)
                clips = [corpus.clips[index] for index in held]
                folds.append(Fold(repeat, number, clips, corpus.labels[held], *outcome))
        progress("Folds", total, total)
        seconds = time.perf_counter() - self.started
        skipped = list(runner.skipped.values())
        is_shared = self.shared is not None
        return Evaluation(protocol, self.preset, corpus.classes, folds, is_shared, skipped, seconds)

    def _fold(self, kept: Indices, held: Indices, seed: int) -> tuple[Scores, Pipeline, Head]:
        training, clips = self.survey.take(kept), self.survey.corpus.clips
        pipeline, described = self.shared, self.described
        withheld: list[str] = []
        if pipeline is None:
            pipeline, withheld = fit_pipeline(training, self.settings, self.runner, seed)
            described = _all_of(describe(pipeline, clips, self.runner), len(clips))
        own = [described[index] for index in kept]
        head = fit_head(training.corpus, own, self.settings, withheld, self.runner, seed)
        scores = head.clip_scores([described[index] for index in held])
        # Training took only part of a long clip, but predicting takes all of it.
        long = [row for row, index in enumerate(held) if not described[index]["is_whole"]]
        if long:
            task = partial(pipeline.summarise, head.row_scores)
            key = head.key(pipeline.key)
            results = self.runner.each("Classifying", task, [clips[i] for i in held[long]], key)
            scores[long] = [result["mean"] for result in _all_of(dict(results), len(long))]
        return head.probabilities(scores), pipeline, head


def cross_validate(
    model: AudioClassifier,
    corpus: Corpus,
    n_folds: int = 5,
    repeats: int = 1,
    ignore_groups: bool = False,
) -> Evaluation:
    """Score `model`'s recipe in stratified folds.

    Excerpts of one file and identical clips always share a fold; so do groups, unless ignored.
    """
    if ignore_groups:
        corpus = replace(corpus, groups=[None] * len(corpus))

    def units(of: Corpus, *more: Sequence[str]) -> Indices:
        linked = linked_groups(of.groups, [source_file(clip) for clip in of.clips], *more)
        _check_enough(of, linked, n_folds)
        return linked

    units(corpus)  # before the slow work
    trial = _Trial(model, corpus)
    usable = trial.survey.corpus
    groups = units(usable, trial.fingerprints)
    splits = [
        grouped_folds(usable.labels, groups, n_folds, trial.seed + repeat)
        for repeat in range(repeats)
    ]
    by = "group" if any(group is not None for group in usable.groups) else "file"
    times = f", {repeats} times" if repeats > 1 else ""
    return trial.run(f"{n_folds} stratified folds by {by}{times}", splits)


def train_and_test(model: AudioClassifier, corpus: Corpus, n_training: int) -> Evaluation:
    """Train `model`'s recipe on the first `n_training` clips, and score the rest."""
    for missing in np.delete(corpus.classes, corpus.labels[:n_training]).tolist():
        raise DataError(f"the class {missing!r} has no clips on the training side; add some")
    trial = _Trial(model, corpus)
    usable = trial.survey.corpus
    is_training = usable.rows < n_training
    kept, held = np.flatnonzero(is_training), np.flatnonzero(~is_training)
    if not len(held):
        raise DataError("none of the test clips can be used")
    fingerprints = np.array(trial.fingerprints)
    copies = int(np.isin(fingerprints[held], fingerprints[kept]).sum())
    notes = [f"{copies} test clips are identical to training clips, which flatters the result"]
    if copies:
        warnings.warn(notes[0], AudioWarning, stacklevel=2)
    evaluation = trial.run(f"trained on {len(kept)} clips, tested on {len(held)}", [[(kept, held)]])
    evaluation.notes += notes if copies else []
    return evaluation


def score_model(
    model: TrainedModel, clips: list[Clip], labels: Sequence[str], runner: Runner
) -> Evaluation:
    """Score a trained model, leaving out the clips that it was trained on."""
    started = time.perf_counter()
    codes = {str(name): code for code, name in enumerate(model.classes)}
    for unknown in sorted(set(labels) - codes.keys()):
        raise DataError(f"the model has no class {unknown!r}; it knows {', '.join(codes)}")
    results = dict(model.scores(clips, runner))
    trained_on = set(model.fingerprints.tolist())
    unseen = [
        i for i, result in results.items() if int(result["fingerprint"], 16) not in trained_on
    ]
    if not unseen:
        cause = "the model was trained on all the clips" if results else "no clip can be used"
        raise DataError(f"nothing to score: {cause}; use other clips, or folds instead")
    fold = Fold(
        0,
        0,
        [clips[index] for index in unseen],
        np.array([codes[labels[index]] for index in unseen]),
        model.head.probabilities(np.array([results[index]["mean"] for index in unseen])),
        model.pipeline,
        model.head,
    )
    return Evaluation(
        f"a trained model, tested on {len(unseen)} clips",
        model.preset,
        model.classes,
        [fold],
        shared_encoder=False,
        skipped=list(runner.skipped.values()),
        seconds=time.perf_counter() - started,
        left_out=len(results) - len(unseen),
    )


def _all_of(results: dict[int, State], count: int) -> list[State]:
    if len(results) < count:
        raise DataError("a clip changed or fell silent during the evaluation; remove it and rerun")
    return list(results.values())


def _check_enough(corpus: Corpus, groups: Indices, n_folds: int) -> None:
    names = corpus.classes.tolist()
    sizes, spans = np.bincount(corpus.labels), groups_per_class(corpus.labels, groups)
    if sizes.min() < n_folds:
        raise DataError(
            f"the class {names[sizes.argmin()]!r} has {sizes.min()} clips, fewer than the "
            f"{n_folds} folds; add clips, or use fewer folds"
        )
    if groups.max() + 1 < n_folds:
        raise DataError(
            f"there are {groups.max() + 1} groups or distinct files, fewer than the {n_folds} "
            "folds; use fewer folds, or --ignore-groups"
        )
    if spans.min() < 2:
        raise DataError(
            f"all clips of the class {names[spans.argmin()]!r} are of one group or file, so none "
            "can be held out; add another, or use --ignore-groups"
        )
