"""The one path from a clip to its segments' spectrograms, for training and predicting alike."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastfeat.audio.augmentation import versions
from fastfeat.audio.band import USABLE_SHARE, Band
from fastfeat.audio.conditioning import resampled
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.front_end import Spectrogram, view_spectrograms
from fastfeat.audio.reading import Clip, clip_name, open_audio
from fastfeat.audio.segments import Sound, equal_spans, evenly_spaced, find_sound
from fastfeat.errors import AudioError, SettingError

MIN_SECONDS = 0.05
_FAR_SHORTER = 0.25
_FAR_NARROWER = 0.6


@dataclass(frozen=True)
class Effort:
    """How many threads the work on one clip may use, and the signal to abandon it."""

    n_threads: int = 1
    stop: threading.Event | None = None

    def check(self) -> None:
        """Raise if nobody waits for the result any longer."""
        if self.stop and self.stop.is_set():
            raise CancelledError


class Recording:
    """One pass over a clip. Its facts are known once `blocks` has run to the end."""

    def __init__(self, clip: Clip, effort: Effort) -> None:
        self.clip = clip
        self.effort = effort
        self.own_rate = 0
        self.seconds = 0.0
        self.problem: str | None = None
        self._hash = hashlib.sha256()

    @property
    def fingerprint(self) -> str:
        """A hash of the decoded samples, so a renamed or retagged copy has the same one."""
        return self._hash.hexdigest()[:15]  # fits an int64

    def blocks(self, rate: int | None) -> Iterator[Samples]:
        """Yield the clip at `rate`, or at its own."""
        with open_audio(self.clip) as stream:
            self.own_rate = stream.rate
            own = self._noted(stream.blocks(None))
            yield from resampled(own, stream.rate, rate) if rate and rate != stream.rate else own
            self.problem = stream.problem

    def _noted(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        count = 0
        for block in blocks:
            self.effort.check()
            self._hash.update(np.ascontiguousarray(block).data)
            count += len(block)
            yield block
        self.seconds = count / self.own_rate
        if count < int(MIN_SECONDS * self.own_rate):
            reason = f"{self.seconds:.2g} s is too short to classify"
            raise AudioError(clip_name(self.clip), f"{reason}; at least {MIN_SECONDS} s is needed")

    def check_sound(self) -> None:
        """Read the whole clip, and raise if it is silent."""
        has_sound = False
        for span in equal_spans(self.blocks(None), 2**16):
            has_sound = has_sound or find_sound(span.samples, self.own_rate) is not None
        if not has_sound:
            raise self.silence_error()

    def silence_error(self) -> AudioError:
        """Return the error for a recording in which no segment has any sound."""
        return AudioError(clip_name(self.clip), "no sound: it is silent, or at a constant level")


@dataclass(frozen=True)
class Heard:
    """The spectrograms to train on for one clip. Augmented copies follow the originals."""

    spectrograms: list[list[Spectrogram]]  # by segment, then view
    lengths: list[int]  # the sounding samples of each segment
    n_original: int
    is_whole: bool
    fingerprint: str
    notes: list[str]

    @property
    def nbytes(self) -> int:
        return sum(view.nbytes for segment in self.spectrograms for view in segment)


@dataclass(frozen=True)
class Listener:
    """What a model hears: its band, its segment length and its views."""

    band: Band
    segment_seconds: float
    typical_seconds: float  # of a training clip, up to a segment
    views: list[dict[str, Any]]

    @property
    def segment_length(self) -> int:
        """In samples."""
        return round(self.segment_seconds * self.band.rate)

    def sounds(self, blocks: Iterable[Samples]) -> Iterator[Sound]:
        """Yield the sound of each segment that has any."""
        for span in equal_spans(blocks, self.segment_length):
            if sound := find_sound(span.samples, self.band.rate):
                yield sound

    def spectrograms(
        self, sound: Sound, key_shift: float = 0, tempo: float = 1
    ) -> list[Spectrogram]:
        """Return a segment's spectrogram for each view."""
        return view_spectrograms(sound.samples, self.band, self.views, key_shift, tempo)

    def trial_spectrograms(self) -> list[Spectrogram]:
        """Return those of a moment of noise, or raise if the settings do not suit the band."""
        length = round(MIN_SECONDS * self.band.rate)
        noise = np.random.default_rng(0).standard_normal(length, np.float32)
        try:
            return self.spectrograms(Sound(noise, 0))
        except ValueError as error:
            raise SettingError(f"in a band up to {self.band.fmax:,.0f} Hz, {error}") from error

    def hear(self, clip: Clip, effort: Effort, settings: Mapping[str, Any]) -> Heard:
        """Return as much of a clip as the settings let training use, and its augmented copies."""
        recording = Recording(clip, effort)
        limit = max(1, round(settings["max_training_seconds"] / self.segment_seconds))
        sounds, is_whole = evenly_spaced(self.sounds(recording.blocks(self.band.rate)), limit)
        if not sounds:
            raise recording.silence_error()
        # Seeded by the audio, so that a clip has the same copies in any fold and on any worker.
        every = list(versions(sounds, settings, seed=int(recording.fingerprint, 16)))
        return Heard(
            [self.spectrograms(*version) for version in every],
            [len(version.sound.samples) for version in every],
            len(sounds),
            is_whole,
            recording.fingerprint,
            [recording.problem] if recording.problem else [],
        )

    def cautions(self, recording: Recording) -> list[str]:
        """Return the reasons to trust a result for this recording less than usual."""
        notes = [recording.problem] if recording.problem else []
        if recording.seconds < _FAR_SHORTER * self.typical_seconds:
            notes.append(
                f"at {recording.seconds:.2g} s it is far shorter than the model's "
                f"{self.typical_seconds:.3g} s segments, so the result is less reliable"
            )
        if USABLE_SHARE * recording.own_rate < _FAR_NARROWER * self.band.fmax:
            notes.append(
                f"it holds nothing above {recording.own_rate / 2:,.0f} Hz, a far narrower band "
                f"than the model's {self.band.fmax:,.0f} Hz, so the result is less reliable"
            )
        return notes
