"""Audio on standard input, a short block at a time."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator

import numpy as np
import soundfile

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.reading import checked_rate
from fastfeat.errors import AudioError

_BLOCK_SECONDS = 0.05


def piped_audio(rate: int | None) -> tuple[int, Iterator[Samples]]:
    """Return the rate and the blocks of WAV or, if a rate is given, of 16-bit mono samples."""
    if rate is not None:
        return rate, _bare_blocks(checked_rate("--rate", rate), 1, "PCM_16")
    try:
        sound = soundfile.SoundFile(sys.stdin.fileno(), closefd=False)
    except soundfile.LibsndfileError as error:
        reason = "it is not WAV; for 16-bit mono samples with no header, add --rate HZ"
        raise AudioError("standard input", reason) from error
    is_bare = sound.format.startswith("WAV") and soundfile.check_format("RAW", sound.subtype)
    if is_bare and not sound.seekable():
        # A recorder cannot know the length that it writes in the header, so ignore that.
        with sound:
            return sound.samplerate, _bare_blocks(sound.samplerate, sound.channels, sound.subtype)
    return sound.samplerate, _decoded_blocks(sound)


def _bare_blocks(rate: int, channels: int, subtype: str) -> Iterator[Samples]:
    form = {"samplerate": rate, "subtype": subtype, "endian": "LITTLE", "format": "RAW"}
    example = io.BytesIO()
    soundfile.write(example, np.zeros((round(_BLOCK_SECONDS * rate), channels)), **form)
    # Python does the reading, since on Windows libsndfile takes the end of a pipe for an error.
    while data := sys.stdin.buffer.read(example.getbuffer().nbytes):
        yield soundfile.read(io.BytesIO(data), dtype="float32", channels=channels, **form)[0]


def _decoded_blocks(sound: soundfile.SoundFile) -> Iterator[Samples]:
    with sound:
        while len(block := sound.read(round(_BLOCK_SECONDS * sound.samplerate), "float32")):
            yield block
