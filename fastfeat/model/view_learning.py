"""Learn an encoder's dictionaries and networks from the training clips."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from fastfeat.audio.augmentation import Version
from fastfeat.data.dataset import Indices
from fastfeat.errors import DataError
from fastfeat.kernels.blas import blas_threads
from fastfeat.model.encoder import Encoder, fitted_views
from fastfeat.model.examples import TrainingRecording, training_versions
from fastfeat.model.network_views import class_subsets, train_networks
from fastfeat.model.patch_views import draw_share, learn_atoms
from fastfeat.model.tasks import ClipTargets
from fastfeat.parallel.runner import Runner
from fastfeat.patches.plain import PlainEncoder
from fastfeat.storage import State

CLIPS_TO_SAMPLE = 140  # a dictionary learns no more from further clips
_SEGMENTS_TO_SAMPLE = 280

Listen = Callable[[Encoder, Any], Sequence[Version]]  # what the views hear of a recording


def _own_segments(encoder: Encoder, recording: TrainingRecording) -> list[Version]:
    return training_versions(encoder, recording)[0]


def learn_views(
    encoder: Encoder,
    recordings: Sequence[TrainingRecording],
    clips: Indices,
    targets: ClipTargets,
    runner: Runner,
    seed: int,
    listen: Listen = _own_segments,
) -> Encoder:
    """Return the encoder with its views learned from `clips`, in which the classes take turns."""
    settings = encoder.settings
    used = [recordings[clip] for clip in clips]
    if not settings.has_networks:
        used = used[:CLIPS_TO_SAMPLE]
        most = -(-_SEGMENTS_TO_SAMPLE // len(used))
        used = [
            replace(one, n_segments=min(one.n_segments, most), n_copies=min(one.n_copies, 1))
            for one in used
        ]

    def learn() -> State:
        title = "Listening" if settings.has_networks else "Sampling patches"
        found = dict(runner.each(title, partial(_material, listen, encoder, len(used), seed), used))
        if not found:
            raise DataError("none of the clips can be used")
        weights, *by_view = zip(*found.values(), strict=True)
        states = []
        for index, view in enumerate(settings.views):
            runner.progress("Learning the views", index, len(settings.views))
            if isinstance(view.encoder, PlainEncoder):
                patches = np.concatenate(by_view[index])
                fitted: list[Any] = [learn_atoms(view.encoder, patches, seed + index, n_threads)]
            else:
                own, counts = targets.take(clips[list(found)]), list(map(len, weights))
                fitted = train_networks(
                    view.encoder,
                    [spectrogram for clip in by_view[index] for spectrogram in clip],
                    np.repeat(own.codes, counts),
                    np.concatenate(weights) * np.repeat(own.weights(), counts),
                    class_subsets(own.classes, settings.subsets),
                    runner,
                    seed + 1000 * index,
                )
            states.append([one.to_state() for one in fitted])
        runner.progress("Learning the views", len(states), len(states))
        return {"views": states}

    def key() -> list[Any]:
        views = [view.to_json() for view in settings.views]
        labels = [settings.subsets, targets.classes, targets.codes[clips]]
        listening = [asdict(encoder.band), encoder.segment_seconds, asdict(settings.augmentation)]
        contents = [recording.content_key() for recording in used]
        return [views, listening, contents, seed, labels if settings.has_networks else None]

    n_threads = runner.n_threads
    with blas_threads(1):
        state = runner.disk.get(key(), learn) if runner.disk else learn()
    return replace(encoder, views=fitted_views(settings, state["views"]))


def _material(
    listen: Listen, encoder: Encoder, n_clips: int, seed: int, recording: TrainingRecording
) -> list[Any]:
    """Return the weights of a clip's segments, then each view's patches or spectrograms."""
    segments, weights, *_ = zip(*listen(encoder, recording), strict=True)
    material: list[Any] = [weights]
    for view, own in zip(encoder.settings.views, encoder.spectrograms(segments), strict=True):
        if isinstance(view.encoder, PlainEncoder):
            material.append(draw_share(view.encoder, own, n_clips, seed + recording.fingerprint))
        else:
            material.append(own)
    return material
