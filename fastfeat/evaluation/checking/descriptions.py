"""Listen to each clip once, and keep a few thousand bytes of it for all the checks."""

from __future__ import annotations

import math
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from fastfeat.audio.band import probe
from fastfeat.audio.decoders.files import open_file
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.reading import open_audio
from fastfeat.audio.spectrograms import stft
from fastfeat.data import copies
from fastfeat.data.dataset import Dataset, source_file
from fastfeat.data.folds import balanced_order, linked_groups
from fastfeat.errors import DataError
from fastfeat.evaluation.checking.findings import label_sets
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Floats
from fastfeat.model.encoder import Encoder
from fastfeat.model.examples import CLIP_SECONDS, TrainingRecording, training_versions
from fastfeat.model.projection import Projection
from fastfeat.model.training import Recipe, learn
from fastfeat.parallel.runner import Cached, Runner

FULL_BAND = 1e6  # the treble of a clip that has lost none, in Hz
_BLOCK = 2000  # clips whose whole rows are held at once
_FEWEST_COMPONENTS, _MOST_COMPONENTS = 128, 512
_KEPT_FEATURES = 512
_FEW_SECONDS = 5  # of audio in all, which may hold fewer patches than the usual atoms
_TREBLE_SAMPLES, _TREBLE_FFT, _TREBLE_DB = 2**17, 512, 75
_KNOWN_HEADS = (b"RIFF", b"OggS", b"FORM")  # containers that can hold several codecs


@dataclass(frozen=True)
class Traits:
    """How a clip was recorded and stored, which should say nothing about its label."""

    rate: int
    codec: str
    channels: int
    seconds: float
    level: float  # of its peak, in decibels of full scale
    treble: float  # it holds nothing above this frequency, though its rate could


@dataclass(frozen=True)
class Descriptions:
    """The clips that have sound, and a row of each of these for each."""

    data: Dataset
    fingerprints: list[int]
    traits: list[Traits]
    signatures: Floats
    vectors: Floats  # of a `Projection`, which keeps what the clips have in common
    features: Floats  # some of them, which also keep what is odd about a clip

    @classmethod
    def of(cls, data: Dataset, runner: Runner, seed: int) -> Descriptions:
        """Learn an encoder and a projection from the clips, and put each through them."""
        data, task = data.opened(runner), "tags" if data.task == "tags" else "classes"
        few_atoms = {"n_atoms": 16} if sum(data.seconds) < _FEW_SECONDS else {}
        recipe = Recipe.of("default", {"copies": 0, **few_atoms}, seed=seed, task=task)
        encoder = learn(recipe, data, runner).encoder
        # The labels take turns, so that the first block stands for them all.
        order = balanced_order(linked_groups([own[:1] for own in label_sets(data)]), seed)
        limit = math.ceil(CLIP_SECONDS / encoder.segment_seconds)
        inputs = [
            TrainingRecording(**vars(x), n_segments=limit) for x in data.take(order).recordings()
        ]
        cached = Cached(_Description, lambda: ["description", encoder.key()])
        stream = runner.each("Listening", partial(_describe, encoder), inputs, cached)

        n_components = int(np.clip(len(data) // 3, _FEWEST_COMPONENTS, _MOST_COMPONENTS))
        columns = np.random.default_rng(seed).permutation(encoder.n_features)[:_KEPT_FEATURES]
        vectors = np.empty((len(data), n_components), np.float32)
        features = np.empty((len(data), len(columns)), np.float32)
        found: dict[int, _Description] = {}
        projection = None
        while block := {int(order[index]): one for index, one in islice(stream, _BLOCK)}:
            rows = np.array([one.row for one in block.values()])
            found |= {
                clip: replace(one, row=np.empty(0, np.float32)) for clip, one in block.items()
            }
            with blas_threads(1):  # as the tasks that are still running hold it
                projection = projection or Projection.fit(rows, n_components)
                vectors[list(block)], features[list(block)] = projection(rows), rows[:, columns]
        if not found:
            raise DataError("none of the clips can be used")
        kept = sorted(found)
        return cls(
            data.take(kept),
            [found[clip].fingerprint for clip in kept],
            [_traits(found[clip], data, clip) for clip in kept],
            np.array([found[clip].signature for clip in kept]),
            vectors[kept],
            features[kept],
        )


def codec_of(path: str) -> str:
    """Return a file's extension and, where that does not settle it, its encoding."""
    name = Path(path).suffix[1:].upper()
    with suppress(OSError, soundfile.LibsndfileError), Path(path).open("rb") as file:
        if file.read(4) in _KNOWN_HEADS:
            file.seek(0)
            return f"{name} ({soundfile.info(file).subtype})".strip()
    return name


@dataclass(frozen=True)
class _Description:
    row: Floats
    signature: Floats
    fingerprint: int
    channels: int
    codec: str
    seconds: float
    level: float
    treble: float


def _traits(one: _Description, data: Dataset, clip: int) -> Traits:
    return Traits(data.rates[clip], one.codec, one.channels, one.seconds, one.level, one.treble)


def _describe(encoder: Encoder, recording: TrainingRecording) -> _Description:
    segments, weights, *_ = zip(*training_versions(encoder, recording)[0], strict=True)
    rows = [row.features.mean(axis=0) for row in encoder.rows(segments, recording.n_threads)]
    with open_audio(recording.clip) as stream:
        samples, rate = copies.opening(stream, stream.rate), stream.rate
    channels, codec = 1, ""
    if path := source_file(recording.clip):
        with closing(open_file(path)) as source:
            channels, codec = source.channels, codec_of(path)
    return _Description(
        np.average(rows, axis=0, weights=weights).astype(np.float32),
        copies.signature((samples, rate)),
        recording.fingerprint,
        channels,
        codec,
        recording.seconds,
        20 * math.log10(np.abs(samples).max() or 1),
        _treble(samples[:_TREBLE_SAMPLES], rate),
    )


def _treble(samples: Samples, rate: int) -> float:
    """Return where a codec's cliff is, or where a gentler filter has left nothing."""
    frames = stft(samples - samples.mean(), rate, n_fft=_TREBLE_FFT, hop_length=_TREBLE_FFT)
    power = np.square(frames[:, 1:-1]).sum(axis=1)  # the ends click
    last = np.flatnonzero(power >= power.max() * 10 ** (-_TREBLE_DB / 10))[-1]
    faded = float(last * rate / _TREBLE_FFT) if last < 0.8 * len(power) else FULL_BAND
    return min(faded, probe([samples], rate).cliff)
