"""Score a recipe on held-out clips. Each side is trained by `train` and scored by `predict`."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastfeat.audio.recording import Recording
from fastfeat.audio.segments import equal_spans, find_sound
from fastfeat.data.dataset import Dataset, Indices, source_file
from fastfeat.data.folds import groups_per_class, linked_groups
from fastfeat.errors import DataError
from fastfeat.evaluation.results import Evaluation, Fold
from fastfeat.model.classes import ClassTargets
from fastfeat.model.model import Model
from fastfeat.model.training import Recipe, train
from fastfeat.parallel.runner import Cached, Runner

Split = tuple[Indices, Indices]  # kept, held out


@dataclass(frozen=True)
class _Identity:
    fingerprint: int


def cross_validate(
    recipe: Recipe,
    data: Dataset,
    runner: Runner,
    n_folds: int = 5,
    repeats: int = 1,
    ignore_groups: bool = False,
) -> Evaluation:
    """Score a recipe in stratified folds.

    Excerpts of one file and identical clips always share a fold; so do groups, unless ignored.
    """
    started = time.perf_counter()
    if ignore_groups:
        data = replace(data, groups=[None] * len(data))
    targets = ClassTargets.of(data.labels)
    _units(data, targets, n_folds)  # before the slow work
    usable, fingerprints = _identified(data, runner)
    targets = targets.take(data.find(usable))
    units = _units(usable, targets, n_folds, fingerprints)
    draws = [grouped_folds(targets.codes, units, n_folds, recipe.seed + r) for r in range(repeats)]
    by = "group" if any(group is not None for group in usable.groups) else "file"
    protocol = f"{n_folds} stratified folds by {by}" + f", {repeats} times" * (repeats > 1)
    return _evaluation(protocol, _run(recipe, usable, draws, runner), recipe, runner, started, [])


def train_and_test(
    recipe: Recipe, data: Dataset, runner: Runner, training: Indices, testing: Indices
) -> Evaluation:
    """Train a recipe on some of the clips, and score others."""
    started, data = time.perf_counter(), data.take([*training, *testing])
    for missing in sorted(set(data.labels) - set(data.labels[: len(training)])):
        raise DataError(f"the class {missing!r} has no clips on the training side; add some")
    usable, fingerprints = _identified(data, runner)
    is_training = data.find(usable) < len(training)
    ClassTargets.of(data.labels).take(data.find(usable)[is_training])
    kept, held = np.flatnonzero(is_training), np.flatnonzero(~is_training)
    if not len(held):
        raise DataError("none of the test clips can be used")
    copies = np.isin(np.take(fingerprints, held), np.take(fingerprints, kept)).sum()
    notes = [f"{copies} test clips are identical to training clips, which flatters the result"]
    notes = notes if copies else []
    for note in notes:
        runner.warn(note)
    protocol = f"trained on {len(kept)} clips, tested on {len(held)}"
    folds = _run(recipe, usable, [[(kept, held)]], runner)
    return _evaluation(protocol, folds, recipe, runner, started, notes)


def score_model(model: Model, data: Dataset, runner: Runner) -> Evaluation:
    """Score a trained model, leaving out the clips that it was trained on."""
    started = time.perf_counter()
    known = {str(name): name for name in model.classes.tolist()}
    for unknown in sorted(set(map(str, data.labels)) - known.keys()):
        raise DataError(f"the model has no class {unknown!r}; it knows {', '.join(known)}")
    data = replace(data, labels=[known[str(label)] for label in data.labels])
    usable, fingerprints = _identified(data, runner)
    unseen = usable.take(np.flatnonzero(~np.isin(fingerprints, model.fingerprints)))
    if not unseen:
        raise DataError("the model was trained on all the clips; score other clips, or use folds")
    left_out = len(usable) - len(unseen)
    notes = [f"Left out {left_out} clips that the model was trained on"] if left_out else []
    protocol, fold = f"a trained model, tested on {len(unseen)} clips", _fold(model, unseen, runner)
    return replace(_evaluation(protocol, [fold], None, runner, started, notes), left_out=left_out)


def grouped_folds(labels: Indices, groups: Indices, n_folds: int, seed: int) -> list[Split]:
    """Return stratified splits with each group in a single fold."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    # Renumbering is the shuffle: some scikit-learn releases lose the stratification in theirs.
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about rare classes
        return list(StratifiedGroupKFold(n_folds).split(labels, labels, shuffled))


def _run(
    recipe: Recipe, data: Dataset, draws: Sequence[Sequence[Split]], runner: Runner
) -> list[Fold]:
    folds: list[Fold] = []
    total = sum(map(len, draws))
    for repeat, splits in enumerate(draws):
        for number, (kept, held) in enumerate(splits):
            runner.progress("Folds", len(folds), total)
            model = train(replace(recipe, seed=recipe.seed + repeat), data.take(kept), runner)
            fold = _fold(model, data.take(held), runner)
            folds.append(replace(fold, repeat=repeat, number=number))
    runner.progress("Folds", total, total)
    return folds


def _fold(model: Model, held: Dataset, runner: Runner) -> Fold:
    probabilities = model.predict_proba(held.clips, runner)
    if np.isnan(probabilities).any():
        raise DataError("a clip changed or fell silent during the evaluation; remove it and rerun")
    return Fold(model, held, probabilities)


def _evaluation(
    protocol: str,
    folds: list[Fold],
    recipe: Recipe | None,
    runner: Runner,
    started: float,
    notes: list[str],
) -> Evaluation:
    is_shared = bool(recipe and recipe.encoder)
    notes += ["The encoder was given, not fitted on each training side"] * is_shared
    skipped, seconds = list(runner.skipped.values()), time.perf_counter() - started
    return Evaluation(protocol, folds, is_shared, skipped, seconds, notes)


def _identified(data: Dataset, runner: Runner) -> tuple[Dataset, list[int]]:
    """Return the clips that have sound, and their fingerprints, before any fold is drawn."""
    data = data.opened(runner)
    found = dict(runner.each("Listening", _identify, data.recordings(), Cached(_Identity, list)))
    if not found:
        raise DataError("none of the clips can be used")
    return data.take(found), [identity.fingerprint for identity in found.values()]


def _identify(recording: Recording) -> _Identity:
    has_sound = False
    for span in equal_spans(recording.blocks(identify=True), 2**16):
        has_sound = has_sound or find_sound(span, recording.own_rate) is not None
    if not has_sound:
        raise recording.silence_error()
    return _Identity(recording.fingerprint)


def _units(data: Dataset, targets: ClassTargets, n_folds: int, *more: Sequence[int]) -> Indices:
    """Number the sets of clips that must stay together, and check that there are enough."""
    units = linked_groups(data.groups, [source_file(clip) for clip in data.clips], *more)
    names = targets.classes.tolist()
    sizes, spans = np.bincount(targets.codes), groups_per_class(targets.codes, units)
    if sizes.min() < n_folds:
        raise DataError(
            f"the class {names[sizes.argmin()]!r} has {sizes.min()} clips, fewer than the "
            f"{n_folds} folds; add clips, or use fewer folds"
        )
    if units.max() + 1 < n_folds:
        raise DataError(
            f"there are {units.max() + 1} groups or distinct files, fewer than the {n_folds} "
            "folds; use fewer folds, or --ignore-groups"
        )
    if spans.min() < 2:
        raise DataError(
            f"all clips of the class {names[spans.argmin()]!r} are of one group or file, so none "
            "can be held out; add another, or use --ignore-groups"
        )
    return units
