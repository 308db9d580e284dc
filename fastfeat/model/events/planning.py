"""Cut a detector's training clips into pieces, and choose its window and its copies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat import checks
from fastfeat.audio.band import BASE_RATE, Band
from fastfeat.audio.front_end import FrontEnd
from fastfeat.audio.reading import MIN_SECONDS, part_of
from fastfeat.audio.synthesis import random_noise, random_sound
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import balanced_order, tuning_folds, tuning_units
from fastfeat.errors import DataError, SettingError
from fastfeat.model.encoder import Encoder
from fastfeat.model.events.head import CONTEXT
from fastfeat.model.events.scenes import Piece, heard_seconds
from fastfeat.model.events.targets import events_of, is_annotated
from fastfeat.model.settings import SEGMENT_SECONDS
from fastfeat.parallel.runner import Cached, Runner

N_FOLDS = 5
_PIECE_SECONDS = 30
_MOST_WINDOWS = 300_000  # of the pieces as they are; beyond it, the labels take turns
_COPIES, _EVENT_COPIES = 75, 2500  # times the setting `copies` for each label; at most in all
_BACKGROUND_COPIES = 200  # times that setting
_SYNTHETIC_SOUNDS, _SYNTHETIC_NOISES = 100, 30  # likewise, for the sounds
_FRAMES_PER_WINDOW = 8


def measured(data: Dataset, runner: Runner) -> tuple[Dataset, NDArray[np.int64]]:
    """Return the clips that can be used, with their true lengths, and their fingerprints."""
    recordings = data.recordings()
    inputs = [
        Piece(**vars(recording), kind=_kind(label))
        for recording, label in zip(recordings, data.labels, strict=True)
    ]
    found = dict(runner.each("Listening", _measure, inputs, Cached(_Measures, list)))
    if not found:
        raise DataError("none of the clips can be used")
    rates, seconds, fingerprints = zip(*(vars(x).values() for x in found.values()), strict=True)
    return replace(data.take(found), rates=[*rates], seconds=[*seconds]), np.unique(fingerprints)


def cut_pieces(data: Dataset, classes: Sequence[Any], runner: Runner) -> list[Piece]:
    """Return the pieces of clips whose true lengths are known."""
    numbers, pieces = {label: number for number, label in enumerate(classes)}, []
    annotated = sum(compress(data.seconds, map(is_annotated, data.labels)))
    for source, recording in enumerate(data.recordings()):
        rate, seconds, label = data.rates[source], data.seconds[source], data.labels[source]
        events = events_of(label, seconds)
        marks = np.array([(x.start, x.end, numbers[x.label]) for x in events]).reshape(-1, 3)
        if late := np.count_nonzero(marks[:, 0] >= seconds):
            runner.warn(
                f"{recording.name}: left out {late} events that start after its end", "late"
            )
        kind, longest = _kind(label), _PIECE_SECONDS * max(1, 8000 / rate)
        if kind == "annotated" and events:  # enough pieces to hold some out, each of a few events
            least = max(10 * np.median(marks[:, 1] - marks[:, 0]), 4 * seconds / len(events))
            longest = min(longest, max(annotated / (2 * N_FOLDS), least, 0.5))
        count = math.ceil(seconds / longest)
        for start, end in pairwise(np.linspace(0, seconds, count + 1).tolist()):
            own = marks[(marks[:, 0] < end) & ((marks[:, 1] > start) | (marks[:, 0] == start))]
            own[:, :2] = own[:, :2].clip(start, end) - start
            clip = recording.clip if count == 1 else part_of(recording.clip, start, end)
            facts: Any = {"own_rate": rate, "seconds": end - start, "marks": own, "kind": kind}
            pieces.append(Piece(recording.name, clip=clip, source=source, offset=start, **facts))
    for number in set(numbers.values()).difference(_all_marks(pieces)[:, 2]):
        raise DataError(
            f"the label {classes[number]!r} has no usable audio; add some, or remove it"
        )
    return pieces


def as_table(pieces: Sequence[Piece], groups: Sequence[Any]) -> tuple[Dataset, Indices]:
    """Return the pieces as clips of classes: each one's rarest label, or else background."""
    counts = np.bincount(_all_marks(pieces)[:, 2].astype(np.intp))
    labels = [piece.marks[:, 2].astype(np.intp) for piece in pieces]
    rarest = [own[counts[own].argmin()] if len(own) else -1 for own in labels]
    codes = np.unique(rarest, return_inverse=True)[1]
    table = Dataset.of([x.clip for x in pieces], codes.tolist(), [groups[x.source] for x in pieces])
    rates, seconds = [x.own_rate for x in pieces], [x.seconds for x in pieces]
    return replace(table, rates=rates, seconds=seconds), codes


def typical_seconds(pieces: Sequence[Piece], band: Band, runner: Runner) -> float:
    """Return the geometric mean of each label's median length."""
    examples = [piece for piece in pieces if piece.kind == "example"]
    examples = examples[:: math.ceil(len(examples) / 200) or 1]
    marks = _all_marks([piece for piece in pieces if piece.kind == "annotated"])
    lengths: dict[float, list[float]] = {}
    for start, end, label in marks[marks[:, 1] > marks[:, 0]].tolist():
        lengths.setdefault(label, []).append(end - start)
    for index, seconds in runner.each(
        "Timing the examples", partial(heard_seconds, band), examples
    ):
        lengths.setdefault(examples[index].marks[0, 2], []).append(seconds)
    medians = [float(np.median(own)) for own in lengths.values()] or [0.5]  # if all are moments
    return float(np.exp(np.log(medians).mean()))


def for_length(encoder: Encoder, seconds: float) -> Encoder:
    """Return the encoder with a window, and if it is yet to be learned frames, for such events."""
    settings, rate = encoder.settings, encoder.band.rate
    # A long event is known from a part of it, and its ends stay sharp.
    part = 0.4 * (seconds * max(1, BASE_RATE / rate) ** 2) ** (1 / 3)
    window = settings.window_seconds or float(f"{max(0.0125, min(0.6 * seconds, part)):.2g}")
    # The constant-Q transform looks too far ahead for a stream, and the others have no level.
    kept = [i for i, x in enumerate(settings.views) if x.front_end.front_end in ("mel", "stft")]
    checks.number("window_seconds", window, 0.01, SEGMENT_SECONDS[1] / CONTEXT)
    if not kept:
        raise SettingError("events need views of mel or stft, as the default preset has")
    views = [settings.views[index] for index in kept]
    if not encoder.views:
        views = [replace(x, front_end=_finer(x.front_end, window * rate)) for x in views]
    settings = replace(settings, views=tuple(views), window_seconds=window)
    learned, context = encoder.views and [encoder.views[i] for i in kept], CONTEXT * window
    lengths: Any = dict.fromkeys(["segment_seconds", "typical_seconds"], max(MIN_SECONDS, context))
    return replace(encoder, settings=settings, views=learned, **lengths)


def with_copies(
    pieces: Sequence[Piece], table: Dataset, codes: Indices, encoder: Encoder, seed: int
) -> list[Piece]:
    """Return the pieces to train on, in turns by label, each with its fold and its copies."""
    settings, rng = encoder.settings, np.random.default_rng(seed)
    order, folds = balanced_order(codes, seed), tuning_units(table, codes)
    folds = tuning_folds(codes, folds, N_FOLDS, seed)
    hop = (settings.window_seconds or 1) * (1 - settings.window_overlap)
    n_fitting = np.searchsorted(np.cumsum(np.take(table.seconds, order)), _MOST_WINDOWS * hop)
    order = order[: max(n_fitting, 2 * (codes.max() + 1))]
    chosen = [replace(pieces[index], fold=int(folds[index]), seed=seed) for index in order]

    counts = np.bincount(_all_marks(chosen)[:, 2].astype(np.intp))
    copies = settings.augmentation.copies
    per_event = min(_COPIES * copies, _EVENT_COPIES / len(counts)) / counts.clip(1)
    # Hardly by its length, since a short clip that was moved to the background has most to teach.
    whole = np.bincount([x.source for x in chosen], [x.seconds for x in chosen])
    claims = np.array([(x.kind != "example") * x.seconds / whole[x.source] ** 0.7 for x in chosen])
    anywhere = np.minimum(_BACKGROUND_COPIES * copies * claims / (claims.sum() or 1), 40 * claims)
    for piece, share in zip(chosen, anywhere, strict=True):
        piece.shares = np.append(per_event[piece.marks[:, 2].astype(np.intp)], share)
        piece.n_copies = int(piece.shares.sum() + rng.random())
    return [*chosen, *_synthetic(encoder, seed)]


def for_dictionaries(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the pieces that the dictionaries learn from. Most of them hold an event."""
    marked = [piece for piece in pieces if len(piece.marks)]
    marked = [replace(marked[turn % len(marked)], seed=turn) for turn in range(100)]
    others = [piece for piece in pieces if not len(piece.marks)]
    return [replace(piece, n_copies=1) for piece in [*marked, *others[:30], *others[-10:]]]


@dataclass(frozen=True)
class _Measures:
    rate: int
    seconds: float
    fingerprint: int


def _measure(clip: Piece) -> _Measures:
    has_sound = clip.has_sound()
    if clip.kind == "example" and not has_sound:
        raise clip.silence_error()
    return _Measures(clip.own_rate, clip.seconds, clip.fingerprint)


def _kind(label: Any) -> str:
    return "annotated" if is_annotated(label) else "example" if events_of(label) else "background"


def _synthetic(encoder: Encoder, seed: int) -> Iterator[Piece]:
    band, rng = encoder.band, np.random.default_rng(seed)
    context, least = encoder.segment_seconds * band.rate, math.ceil(MIN_SECONDS * band.rate) + 64
    copies = encoder.settings.augmentation.copies
    for number in range(_SYNTHETIC_NOISES + _SYNTHETIC_SOUNDS * copies):
        if is_noise := number < _SYNTHETIC_NOISES:
            samples = random_noise(int(np.clip(2 * context, 2**15, 2**19)), band, rng)
        else:
            length = np.clip(context * 2 ** rng.uniform(-4, 0.5), 256, 2**18)
            samples = np.pad(random_sound(int(length), band, rng), (0, least))
        if not number:
            samples[:] = 0  # silence
        facts: Any = {"kind": "noise" if is_noise else "sound", "fold": number % N_FOLDS}
        clip = samples, band.rate
        yield Piece("synthetic background", clip=clip, n_copies=1, seed=seed, **facts)


def _finer(front_end: FrontEnd, window_samples: float) -> FrontEnd:
    """Shorten the usual frames until a window holds enough of them."""
    usual = FrontEnd()
    if (front_end.n_fft, front_end.hop_length) != (usual.n_fft, usual.hop_length):
        return front_end  # the user's own
    hop = int(2 ** np.clip(np.log2(window_samples / _FRAMES_PER_WINDOW) // 1, 6, 9))
    n_fft = min(usual.n_fft, 4 * hop)
    return replace(front_end, hop_length=hop, n_fft=n_fft, n_mels=min(front_end.n_mels, n_fft // 4))


def _all_marks(pieces: Sequence[Piece]) -> Any:
    return np.concatenate([np.empty((0, 3)), *(piece.marks for piece in pieces)])
