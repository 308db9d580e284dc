"""The one trainer, which the estimators, the commands and every evaluation run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastfeat.audio.reading import Clip
from fastfeat.data.dataset import Dataset
from fastfeat.errors import SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.model.classes import ClassTargets
from fastfeat.model.encoder import Encoder
from fastfeat.model.events import planning
from fastfeat.model.events.fitting import EventFit
from fastfeat.model.events.head import detector_windows
from fastfeat.model.events.scenes import as_versions
from fastfeat.model.events.targets import EventTargets
from fastfeat.model.examples import plan_recordings
from fastfeat.model.model import Model
from fastfeat.model.presets import EVENT_OVERLAP
from fastfeat.model.ridge_head import RidgeFit
from fastfeat.model.scorers import Scorer
from fastfeat.model.settings import Settings, for_head, resolve
from fastfeat.model.stream import ExampleStream, HoldOut, site_noise
from fastfeat.model.survey import plan_band, plan_encoder
from fastfeat.model.tasks import ClipTargets, targets_of
from fastfeat.model.view_learning import learn_views
from fastfeat.parallel.runner import Runner


@dataclass(frozen=True)
class Recipe:
    """What to train with. A given `encoder` is used as it is; `noise` is mixed into copies."""

    preset: str
    settings: Settings
    encoder: Encoder | None = None
    seed: int = 0
    noise: Sequence[Clip] = ()

    @classmethod
    def of(
        cls,
        preset: str = "default",
        overrides: Mapping[str, Any] | None = None,
        encoder: Encoder | None = None,
        seed: int = 0,
        noise: Sequence[Clip] = (),
        task: str = "classes",
    ) -> Recipe:
        """Check a user's choices against each other."""
        overrides = overrides or {}
        if task != "classes":  # a vote is for one class, and only ridge fits all labels at once
            overrides = {"classifier": "ridge", "vote": False, **overrides}
        if encoder and task == "events":  # its windows follow the events, not the encoder's clips
            overrides = {"window_seconds": None, "window_overlap": EVENT_OVERLAP, **overrides}
        if encoder is None:
            settings = resolve(preset, overrides, task)
        elif encoder.settings.has_networks:
            raise SettingError("a network's features have seen labels, so they cannot be shared")
        elif preset not in ("default", encoder.preset):
            raise SettingError(f"the encoder's preset is {encoder.preset}, not {preset}")
        else:
            preset, settings = encoder.preset, for_head(encoder.settings, overrides)
            encoder = replace(encoder, settings=settings)
        is_plain = settings.classifier == "ridge" and not (settings.vote or settings.has_networks)
        if task != "classes" and not is_plain:
            raise SettingError(
                f"{task} need a preset of patches such as default, ridge and no vote"
            )
        if noise and not settings.augmentation.copies:
            raise SettingError("noise is mixed into copies, and this makes none; set copies=4")
        return cls(preset, settings, encoder, seed, noise)


def train(recipe: Recipe, data: Dataset, runner: Runner) -> Model:
    """Fit the encoder, unless it is given, and then the head."""
    settings, targets = recipe.settings, targets_of(data)  # before any file is read
    if isinstance(targets, EventTargets):
        return _train_detector(recipe, data, targets, runner)
    opened = data.opened(runner)
    data, targets = opened, targets.take(data.find(opened))
    hold_out = HoldOut.of(data, targets.codes, settings, recipe.seed)
    encoder = recipe.encoder or _learn_encoder(recipe, data, targets, hold_out, runner)

    site = site_noise(encoder, recipe.noise, runner)
    examples = ExampleStream(encoder, data, targets, hold_out, site, runner)
    scorer: Scorer
    if settings.classifier == "ridge":
        scorer, held = RidgeFit(targets, settings, runner).run(examples)
    else:
        from fastfeat.model.other_heads import fit_in_folds  # loads scikit-learn

        assert isinstance(targets, ClassTargets)
        scorer, held = fit_in_folds(examples, targets, settings, runner, recipe.seed)
    with blas_threads(runner.n_threads):
        head = targets.head(scorer, held, examples.used(), examples.sample, settings)
    encoder = replace(encoder, event_share=examples.event_share())
    return Model(encoder, head, np.unique(list(examples.first_with)))


def learn(recipe: Recipe, data: Dataset, runner: Runner) -> Model:
    """Fit the encoder alone, without labels."""
    if recipe.settings.has_networks:
        raise SettingError(
            f"the preset {recipe.preset} learns its features from labels; train a classifier "
            "with it, and use that model to embed"
        )
    data = data.opened(runner)
    targets = _one_class(len(data))
    hold_out = HoldOut.of(data, targets.codes, recipe.settings, recipe.seed)
    return Model(_learn_encoder(recipe, data, targets, hold_out, runner))


def _train_detector(recipe: Recipe, data: Dataset, targets: EventTargets, runner: Runner) -> Model:
    if recipe.noise:
        data = Dataset.joined([data, Dataset.of(recipe.noise, ["background"] * len(recipe.noise))])
    data, fingerprints = planning.measured(data, runner)
    pieces = planning.cut_pieces(data, targets.classes.tolist(), runner)
    table, codes = planning.as_table(pieces, data.groups)
    encoder = recipe.encoder or Encoder(
        recipe.preset, recipe.settings, plan_band(recipe.settings, table, codes, runner), 1, 1
    )
    encoder = planning.for_length(encoder, planning.typical_seconds(pieces, encoder.band, runner))
    pieces = planning.with_copies(pieces, table, codes, encoder, recipe.seed)
    if not encoder.views:
        shown = planning.for_dictionaries(pieces)
        order, unlabelled = np.arange(len(shown)), _one_class(len(shown))
        encoder = learn_views(encoder, shown, order, unlabelled, runner, recipe.seed, as_versions)
    head = EventFit(detector_windows(encoder), pieces, targets.classes, runner).run()
    return Model(encoder, head, fingerprints)


def _one_class(n_clips: int) -> ClassTargets:
    return ClassTargets(np.array([""]), np.zeros(n_clips, np.intp))


def _learn_encoder(
    recipe: Recipe, data: Dataset, targets: ClipTargets, hold_out: HoldOut, runner: Runner
) -> Encoder:
    encoder = plan_encoder(recipe.preset, recipe.settings, data, targets.codes, runner)
    recordings = plan_recordings(encoder, data, targets.codes)
    return learn_views(encoder, recordings, hold_out.shown, targets, runner, recipe.seed)
