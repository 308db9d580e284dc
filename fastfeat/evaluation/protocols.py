"""Score a recipe on held-out clips. Each side is trained by `train` and scored by `predict`."""

from __future__ import annotations

import time
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from fastfeat.audio.degrading import CONDITIONS
from fastfeat.data.dataset import Dataset, Indices, source_file
from fastfeat.data.folds import Split, has_groups, linked_groups
from fastfeat.errors import DataError
from fastfeat.evaluation.relatives import Relatives
from fastfeat.evaluation.results import Evaluation, EventFold, Fold
from fastfeat.model.classes import ClassTargets
from fastfeat.model.events.metrics import scan_labelled
from fastfeat.model.model import Model
from fastfeat.model.tasks import targets_of
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.runner import Runner


def cross_validate(
    recipe: Recipe,
    data: Dataset,
    runner: Runner,
    n_folds: int = 5,
    repeats: int = 1,
    ignore_groups: bool = False,
) -> Evaluation:
    """Score a recipe in stratified folds.

    Excerpts of one file and identical clips always share a fold. So do groups, unless they are
    ignored; where there are none, they are guessed.
    """
    started = time.perf_counter()
    if ignore_groups:
        data = replace(data, groups=[None] * len(data))
    targets = targets_of(data)
    targets.folds(_units(data), n_folds, 0)  # to fail before the slow work
    relatives = Relatives.of(data, runner, guess=not ignore_groups)
    usable, notes = relatives.data, relatives.remarks()
    targets = targets.take(data.find(usable))
    units = _units(usable, relatives.fingerprints, *relatives.guesses.values())
    if notes:  # a guess should not stop the user, who named no groups
        n_folds = max(2, min(n_folds, units.max() + 1))
    draws = [targets.folds(units, n_folds, recipe.seed + repeat) for repeat in range(repeats)]
    by = "group" if has_groups(usable) or notes else "file"
    protocol = f"{n_folds} stratified folds by {by}" + f", {repeats} times" * (repeats > 1)
    folds = _run(recipe, usable, draws, runner)
    return _evaluation(protocol, folds, recipe, runner, started, notes)


def score_splits(
    recipe: Recipe, data: Dataset, runner: Runner, splits: Sequence[Split]
) -> Evaluation:
    """Train and score on sides that the user has chosen, and say what those sides share."""
    started, used = time.perf_counter(), np.unique(np.concatenate([*chain(*splits)]))
    data, splits = data.take(used), [tuple(map(used.searchsorted, split)) for split in splits]
    targets = targets_of(data)
    if isinstance(targets, ClassTargets):
        for kept, _ in splits:
            for missing in np.delete(targets.classes, targets.codes[kept]).tolist():
                raise DataError(
                    f"the class {missing!r} has no clips on the training side; add some"
                )
    relatives = Relatives.of(data, runner, guess=True)
    places = data.find(relatives.data)
    splits = [tuple(np.flatnonzero(np.isin(places, side)) for side in split) for split in splits]
    relations = {
        "are identical to training clips": linked_groups(relatives.fingerprints),
        "share a group or a file with training clips": _units(relatives.data),
        **{
            f"form a group with training clips, as {what}": linked_groups(keys)
            for what, keys in relatives.guesses.items()
        },
    }
    notes = []
    for relation, units in relations.items():
        if count := sum(np.isin(units[held], units[kept]).sum() for kept, held in splits):
            notes.append(f"{count} test clips {relation}, which flatters the result")
            runner.warn(notes[-1])
    for kept, held in splits:
        targets.take(places[kept])
        if not len(held):
            raise DataError("none of the test clips can be used")
    protocol = f"trained on {len(kept)} clips, tested on {len(held)}"
    protocol = f"the {len(splits)} given folds" if splits[1:] else protocol
    folds = _run(recipe, relatives.data, [splits], runner)
    return _evaluation(protocol, folds, recipe, runner, started, notes)


def score_model(model: Model, data: Dataset, runner: Runner) -> Evaluation:
    """Score a trained model, leaving out the clips that it was trained on."""
    started = time.perf_counter()
    known = {str(name): name for name in model.classes.tolist()}

    def own(label: Any) -> Any:
        if isinstance(label, list):
            return [replace(x, label=known.get(str(x.label), x.label)) for x in label]
        if model.task == "events":
            return known.get(str(label), label)
        if isinstance(label, tuple):  # a tag that the model lacks counts as missed
            return tuple(known.get(str(tag), tag) for tag in label)
        if str(label) not in known:
            raise DataError(f"the model has no class {label!r}; it knows {', '.join(known)}")
        return known[str(label)]

    data = replace(data, labels=list(map(own, data.labels)))
    relatives = Relatives.of(data, runner, guess=False)
    usable = relatives.data
    unseen = usable.take(np.flatnonzero(~np.isin(relatives.fingerprints, model.fingerprints)))
    if not unseen:
        raise DataError("the model was trained on all the clips; score other clips, or use folds")
    left_out = len(usable) - len(unseen)
    notes = [f"Left out {left_out} clips that the model was trained on"] if left_out else []
    protocol, fold = f"a trained model, tested on {len(unseen)} clips", _fold(model, unseen, runner)
    return replace(_evaluation(protocol, [fold], None, runner, started, notes), left_out=left_out)


def _run(
    recipe: Recipe, data: Dataset, draws: Sequence[Sequence[Split]], runner: Runner
) -> list[Fold | EventFold]:
    folds: list[Fold | EventFold] = []
    total = sum(map(len, draws))
    for repeat, splits in enumerate(draws):
        for number, (kept, held) in enumerate(splits):
            runner.progress("Folds", len(folds), total)
            model = train(replace(recipe, seed=recipe.seed + repeat), data.take(kept), runner)
            with warnings.catch_warnings():  # the figures will show how reliable results are
                warnings.filterwarnings("ignore", ".*less reliable")
                fold = _fold(model, data.take(held), runner, degrade=not repeat)
            folds.append(replace(fold, repeat=repeat, number=number))
    runner.progress("Folds", total, total)
    return folds


def _fold(model: Model, held: Dataset, runner: Runner, degrade: bool = True) -> Fold | EventFold:
    if model.task == "events":
        return EventFold(model, held, scan_labelled(model.detector(), held, runner))
    conditions = CONDITIONS if degrade and model.task == "classes" else ()
    answers = [model.answer(held, runner, condition) for condition in (None, *conditions)]
    if any(np.isnan(answer.probabilities).any() for answer in answers):
        raise DataError("a clip changed or fell silent during the evaluation; remove it and rerun")
    return Fold(model, held, answers[0], dict(zip(conditions, answers[1:], strict=True)))


def _evaluation(
    protocol: str,
    folds: Sequence[Fold | EventFold],
    recipe: Recipe | None,
    runner: Runner,
    started: float,
    notes: list[str],
) -> Evaluation:
    is_shared = bool(recipe and recipe.encoder)
    notes += ["The encoder was given, not fitted on each training side"] * is_shared
    skipped, seconds = list(runner.skipped.values()), time.perf_counter() - started
    return Evaluation(protocol, folds, is_shared, skipped, seconds, notes)


def _units(data: Dataset, *more: Sequence[Hashable | None]) -> Indices:
    return linked_groups(data.groups, [source_file(clip) for clip in data.clips], *more)
