"""The players of a report. They point at the files, or hold excerpts while there is room."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import soundfile
import soxr

from fastfeat.audio.reading import Clip, Excerpt, clip_name, open_audio
from fastfeat.cli import plots
from fastfeat.data.copies import opening
from fastfeat.errors import AudioError
from fastfeat.evaluation.checking.descriptions import codec_of

EXCERPT_SECONDS = 6
_EMBEDDED_BYTES = 6_000_000  # leaves the rest of a page room to stay under 10 MB
_SEARCHED_SECONDS = 60  # for the loudest excerpt
_SHORTEST_SECONDS = 1.0  # a briefer stretch is played with what surrounds it
_PLAYABLE = re.compile(
    r"MP3|FLAC|AAC|M4[ABV]|MP4|WEB[AM]|WAVE? \((PCM_\w+|FLOAT|[UA]LAW)\)|(OG[GA]|OPUS)\b.*"
)


@dataclass(frozen=True)
class Player:
    """A clip's name, and either the address of its audio or the reason why there is none."""

    name: str
    source: str = ""
    picture: str = ""
    remark: str = ""


class Players:
    """Makes the players of the page at `report`, about the clips of `data`."""

    def __init__(self, data: str, clips: Iterable[Clip], report: str, embed_audio: bool) -> None:
        self._folder, self._room = _absolute(report).parent, _EMBEDDED_BYTES * embed_audio
        self.data, self.report, self.embeds = data, report, embed_audio
        above = {Path.home(): f"~{os.sep}", _absolute(data).parent: ""}
        folders = {Path(x.path if isinstance(x, Excerpt) else clip_name(x)).parent for x in clips}
        with suppress(ValueError):  # a manifest may give whole paths that lead elsewhere
            above[Path(os.path.commonpath([x for x in folders if x.is_absolute()])).parent] = ""
        deepest = sorted((x for x in above if x.name), key=lambda x: -len(x.parts))
        self._prefixes = {f"{x}{os.sep}": above[x] for x in deepest}

    def public(self, text: str) -> str:
        """Return text without the folders above the data, which a reader has no need to know."""
        for prefix, replacement in self._prefixes.items():
            text = replacement.join(re.split(r"(?<![^\s('])" + re.escape(prefix), text))
        return text

    def __call__(self, clip: Clip) -> Player:
        assert not isinstance(clip, tuple)
        player = Player(self.public(clip_name(_rounded(clip))))
        part = _widened(clip) if isinstance(clip, Excerpt) else Excerpt(clip)
        if self._room > 0:
            with suppress(AudioError):  # the file has changed since it was heard
                player = _embedded(player, part)
                self._room -= len(player.source) + len(player.picture)
                return player
        if not _PLAYABLE.fullmatch(codec := codec_of(os.fspath(part.path))):
            advice = "open the file" if self.embeds else "open the file, or use --embed-audio"
            return replace(player, remark=f"Browsers cannot play {codec or 'this'}; {advice}.")
        path = _absolute(part.path)
        try:
            address = quote(os.fsencode(os.path.relpath(path, self._folder).replace(os.sep, "/")))
        except ValueError:  # on another drive
            address = path.as_uri()
        times = [f"{x:.3f}" for x in (part.start or 0, part.end) if x is not None]
        fragment = f"#t={','.join(times)}" if part.start or part.end else ""
        remark = "The page has no room for it, so it plays from the file." * self.embeds
        return replace(player, source=address + fragment, remark=remark)


def data_address(kind: str, contents: bytes) -> str:
    """Return a URL that holds the contents of a file."""
    return f"data:{kind};base64,{base64.b64encode(contents).decode()}"


def _absolute(path: str | os.PathLike[str]) -> Path:
    # A browser knows nothing of links, so they are followed only where ".." depends on them.
    return Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()


def _rounded(clip: Clip) -> Clip:
    if not isinstance(clip, Excerpt):
        return clip
    return Excerpt(clip.path, *(x and round(x, 2) for x in (clip.start, clip.end)))


def _widened(part: Excerpt) -> Excerpt:
    start = part.start or 0
    if part.end is None or (margin := (_SHORTEST_SECONDS - (part.end - start)) / 2) <= 0:
        return part
    return Excerpt(part.path, max(0, start - margin), part.end + margin)


def _embedded(player: Player, part: Excerpt) -> Player:
    """Add the loudest few seconds as MP3, which every browser plays, and their spectrogram."""
    with open_audio(part) as stream:
        samples, rate = opening(stream, stream.rate, _SEARCHED_SECONDS), stream.rate
    samples, length = samples - samples.mean(), EXCERPT_SECONDS * rate
    if len(samples) > length:
        energies = np.cumsum(np.square(samples), dtype=np.float64)
        first = int((energies[length:] - energies[:-length]).argmax())
        samples, start = samples[first : first + length], (part.start or 0) + first / rate
        player = replace(player, remark=f"{EXCERPT_SECONDS} s of it, from {start:.1f} s.")
    new_rate = 22_050 if rate <= 24_000 else 44_100
    heard = soxr.resample(0.7 * samples / (np.abs(samples).max() or 1), rate, new_rate)
    file = io.BytesIO()
    soundfile.write(file, heard, new_rate, format="MP3", compression_level=0.7)
    picture = data_address("image/jpeg", plots.spectrogram(samples, rate))
    return replace(player, source=data_address("audio/mpeg", file.getvalue()), picture=picture)
