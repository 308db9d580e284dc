"""The one trainer, which the estimators, the commands and every evaluation run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import balanced_order, tuning_folds, tuning_units
from fastfeat.errors import SettingError
from fastfeat.model.classes import ClassTargets
from fastfeat.model.encoder import Encoder
from fastfeat.model.examples import Example, TrainingRecording, make_example
from fastfeat.model.model import Model
from fastfeat.model.ridge_head import RidgeFit
from fastfeat.model.scorers import Scorer
from fastfeat.model.settings import Settings, for_head, resolve
from fastfeat.model.survey import plan_encoder
from fastfeat.model.view_learning import learn_views
from fastfeat.parallel.runner import Cached, Runner

_CLIP_SECONDS = 30
_FOLDS = 5
_LARGEST_FOLD = 4000  # clips


@dataclass(frozen=True)
class Recipe:
    """What to train with. A given `encoder` is used as it is."""

    preset: str
    settings: Settings
    encoder: Encoder | None = None
    seed: int = 0

    @classmethod
    def of(
        cls,
        preset: str = "default",
        overrides: Mapping[str, Any] | None = None,
        encoder: Encoder | None = None,
        seed: int = 0,
    ) -> Recipe:
        """Check a user's choices against each other."""
        if encoder is None:
            return cls(preset, resolve(preset, overrides), None, seed)
        if encoder.settings.has_networks:
            raise SettingError("a network's features have seen labels, so they cannot be shared")
        if preset not in ("default", encoder.preset):
            raise SettingError(f"the encoder's preset is {encoder.preset}, not {preset}")
        settings = for_head(encoder.settings, overrides or {})
        return cls(encoder.preset, settings, replace(encoder, settings=settings), seed)


def train(recipe: Recipe, data: Dataset, runner: Runner) -> Model:
    """Fit the encoder, unless it is given, and then the head."""
    settings, targets = recipe.settings, ClassTargets.of(data.labels)  # before any file is read
    opened = data.opened(runner)
    data, targets = opened, targets.take(data.find(opened))
    units = tuning_units(data, targets.codes)
    # Only clips that the networks have not seen can show how sure the head may be.
    withholds = settings.has_networks and settings.withheld
    n_folds = round(1 / settings.withheld) if withholds else max(_FOLDS, len(data) // _LARGEST_FOLD)
    folds = tuning_folds(targets.codes, units, n_folds, recipe.seed)
    folds = np.where(folds == 0, 0, -1) if withholds else folds
    order = balanced_order(targets.codes, recipe.seed)

    encoder = recipe.encoder or plan_encoder(recipe.preset, settings, data, targets.codes, runner)
    recordings = _recordings(encoder, data, targets.codes)
    if not recipe.encoder:
        shown = order[folds[order] != 0] if withholds else order
        encoder = learn_views(encoder, recordings, shown, targets, runner, recipe.seed)

    order = order[np.argsort(folds[order] == 0, kind="stable")]
    fingerprints: dict[int, int] = {}

    def examples() -> Iterator[Example]:
        task, inputs = partial(make_example, encoder), [recordings[clip] for clip in order]
        cached = Cached(Example, lambda: [encoder.key(), asdict(settings.augmentation)])
        for index, example in runner.each("Encoding", task, inputs, cached):
            clip = int(order[index])
            fingerprints[clip] = example.fingerprint
            yield replace(example, clip=clip, unit=int(units[clip]), fold=int(folds[clip]))
        targets.take(list(fingerprints))  # or a class has turned out to be silent

    scorer: Scorer
    if settings.classifier == "ridge":
        scorer, held = RidgeFit(targets, settings, runner).run(examples())
    else:
        from fastfeat.model.other_heads import fit_in_folds  # loads scikit-learn

        scorer, held = fit_in_folds(examples(), targets, settings, runner, recipe.seed)
    head = targets.head(scorer, settings.vote, held, np.array(list(fingerprints)))
    return Model(encoder, head, np.unique(list(fingerprints.values())))


def learn(recipe: Recipe, data: Dataset, runner: Runner) -> Model:
    """Fit the encoder alone, without labels."""
    if recipe.settings.has_networks:
        raise SettingError(
            f"the preset {recipe.preset} learns its features from labels; train a classifier "
            "with it, and use that model to embed"
        )
    data = data.opened(runner)
    targets = ClassTargets(np.array([""]), np.zeros(len(data), np.intp))
    encoder = plan_encoder(recipe.preset, recipe.settings, data, targets.codes, runner)
    recordings = _recordings(encoder, data, targets.codes)
    order = balanced_order(targets.codes, recipe.seed)
    return Model(learn_views(encoder, recordings, order, targets, runner, recipe.seed))


def _recordings(encoder: Encoder, data: Dataset, labels: Indices) -> list[TrainingRecording]:
    seconds = encoder.settings.max_training_seconds or _CLIP_SECONDS
    limit = max(1, round(seconds / encoder.segment_seconds))
    return [TrainingRecording(**vars(recording), limit=limit) for recording in data.recordings()]
