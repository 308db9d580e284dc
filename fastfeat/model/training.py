"""Fit a pipeline to a training set, and describe the clips with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

import numpy as np

from fastfeat.audio.listener import Heard, Listener
from fastfeat.audio.reading import Clip
from fastfeat.kernels.blas import blas_threads
from fastfeat.model.corpus import Corpus
from fastfeat.model.patch_features import PatchFeatures
from fastfeat.model.pipeline import Features, Pipeline, features_class, hear
from fastfeat.model.settings import Settings, storable
from fastfeat.model.survey import Survey
from fastfeat.parallel.cache import content_key
from fastfeat.parallel.runner import Runner
from fastfeat.storage import State

CLIPS_TO_SAMPLE = 140  # a dictionary learns no more from further clips
_ROWS_BYTES = 720 * 2**20  # of features; a larger library gives fewer rows from each clip


def fit_pipeline(
    survey: Survey, settings: Settings, runner: Runner, seed: int
) -> tuple[Pipeline, list[str]]:
    """Return the pipeline, and the fingerprints of the clips withheld from its networks."""
    corpus, listener = survey.corpus, survey.listener(settings, runner)
    learn = _learn_patches if settings["features"] == "patches" else _learn_networks
    fit = partial(learn, corpus, listener, settings, runner, seed)
    if runner.disk is None:
        features, withheld = fit()
    else:
        features, withheld = _resumed(fit, corpus, listener, settings, runner, seed)
    return Pipeline(settings, listener, features), withheld


def describe(pipeline: Pipeline, clips: list[Clip], runner: Runner) -> dict[int, State]:
    """Return `Pipeline.describe` of each usable clip, by its index, within a budget of memory."""
    key = partial(pipeline.key, "describe")
    results = runner.each("Encoding", pipeline.describe, clips, key, remembers=True)
    n_rows = max(1, _ROWS_BYTES // (4 * pipeline.n_features * len(clips)))
    return {index: _thinned(clip, n_rows) for index, clip in results}


def _thinned(clip: State, n_rows: int) -> State:
    if len(clip["rows"]) <= n_rows:
        return clip
    kept = np.arange(n_rows) * len(clip["rows"]) // n_rows
    n_original = int((kept < clip["n_original"]).sum())
    rows, weights = clip["rows"][kept], clip["weights"][kept]
    return {**clip, "rows": rows, "weights": weights, "n_original": n_original, "is_whole": False}


def _listen(
    title: str, listener: Listener, settings: Settings, clips: list[Clip], runner: Runner
) -> Iterator[tuple[int, Heard]]:
    task = partial(hear, listener, settings)
    return ((i, Heard(**state)) for i, state in runner.each(title, task, clips, remembers=True))


def _learn_patches(
    corpus: Corpus, listener: Listener, settings: Settings, runner: Runner, seed: int
) -> tuple[Features, list[str]]:
    chosen = corpus.balanced_order(np.random.default_rng(seed))[:CLIPS_TO_SAMPLE]
    clips = [corpus.clips[index] for index in chosen]
    heard = (clip for _, clip in _listen("Sampling patches", listener, settings, clips, runner))
    with blas_threads(1):
        return PatchFeatures.fit(heard, len(clips), settings, listener.band, runner, seed), []


def _learn_networks(
    corpus: Corpus, listener: Listener, settings: Settings, runner: Runner, seed: int
) -> tuple[Features, list[str]]:
    # These load scikit-learn and Numba, which patches do not need.
    from fastfeat.data.folds import calibration_splits
    from fastfeat.model.network_features import NetworkFeatures, class_subsets

    subsets = class_subsets(corpus.classes, settings["subsets"])
    heard = dict(_listen("Listening", listener, settings, corpus.clips, runner))
    corpus, clips = corpus.take(list(heard)), list(heard.values())
    fingerprints = [clip.fingerprint for clip in clips]
    kept, held = np.arange(len(corpus)), np.arange(0)
    if settings["withheld"]:
        n_folds = round(1 / settings["withheld"])
        splits = calibration_splits(
            corpus.labels, corpus.groups, corpus.clips, fingerprints, n_folds, seed
        )
        kept, held = splits[0] if splits else (kept, held)
    features = NetworkFeatures.fit(
        [clips[index] for index in kept], corpus.labels[kept], subsets, settings, runner, seed
    )
    return features, [fingerprints[index] for index in held]


def _resumed(
    fit: Callable[[], tuple[Features, list[str]]],
    corpus: Corpus,
    listener: Listener,
    settings: Settings,
    runner: Runner,
    seed: int,
) -> tuple[Features, list[str]]:
    def compute() -> State:
        features, withheld = fit()
        return {"features": features.to_state(), "withheld": withheld}

    assert runner.disk
    contents = [content_key(clip) for clip in corpus.clips]
    groups = [repr(group) for group in corpus.groups]
    key = [storable(settings), asdict(listener), seed, contents, corpus.classes[corpus.labels]]
    state = runner.disk.get([*key, groups], compute)
    features = features_class(settings).from_state(state["features"], settings, listener.band)
    return features, state["withheld"]
