"""Training from start to end, as the estimators and the command line both run it."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fastfeat.errors import SettingError
from fastfeat.model.corpus import Corpus
from fastfeat.model.pipeline import Pipeline
from fastfeat.model.settings import Settings, for_head, resolve
from fastfeat.model.survey import Survey
from fastfeat.model.trained import TrainedEncoder, TrainedModel
from fastfeat.model.training import describe, fit_pipeline
from fastfeat.parallel.runner import Runner


class Plan(NamedTuple):
    """What a classifier will be trained with; `pipeline` is None unless an encoder is given."""

    preset: str
    settings: Settings
    pipeline: Pipeline | None


def make_plan(
    preset: str, overrides: Mapping[str, Any] | None, encoder: TrainedEncoder | None
) -> Plan:
    """Check a user's choices against each other."""
    if encoder is None:
        return Plan(preset, resolve(preset, overrides), None)
    if encoder.pipeline.settings["features"] == "networks":
        raise SettingError("a network's features have seen labels, so they cannot be shared")
    if preset not in ("default", encoder.preset):
        raise SettingError(
            f"the encoder was learned with the preset {encoder.preset}, not {preset}"
        )
    settings = for_head(encoder.pipeline.settings, overrides or {})
    return Plan(encoder.preset, settings, encoder.pipeline.with_settings(settings))


def train_model(plan: Plan, corpus: Corpus, runner: Runner, seed: int) -> TrainedModel:
    """Fit the features, unless they are given, and then the head."""
    preset, settings, pipeline = plan
    survey = Survey.of(corpus, runner)
    withheld: list[str] = []
    if pipeline is None:
        pipeline, withheld = fit_pipeline(survey, settings, runner, seed)
    # Only the head needs scikit-learn, which takes a second to load: the helpers work meanwhile.
    threading.Thread(target=import_module, args=["fastfeat.model.calibration"]).start()
    by_index = describe(pipeline, survey.corpus.clips, runner)
    runner.release()
    from fastfeat.model.calibration import fit_head

    corpus, described = survey.corpus.take(list(by_index)), list(by_index.values())
    return TrainedModel(
        preset,
        pipeline,
        fit_head(corpus, described, settings, withheld, runner, seed),
        corpus.classes,
        np.bincount(corpus.labels).astype(np.int64),
        np.unique([int(clip["fingerprint"], 16) for clip in described]),
    )


def learn_encoder(
    preset: str, overrides: Mapping[str, Any] | None, corpus: Corpus, runner: Runner, seed: int
) -> TrainedEncoder:
    """Fit the features alone, without labels."""
    settings = resolve(preset, overrides)
    if settings["features"] == "networks":
        raise SettingError(
            f"the preset {preset} learns its features from labels; train a classifier "
            "with it, and use that model to embed"
        )
    pipeline, _ = fit_pipeline(Survey.of(corpus, runner), settings, runner, seed)
    return TrainedEncoder(preset, pipeline)
