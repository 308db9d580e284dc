"""Write a recording's events as annotations and as clips. No file is ever replaced."""

from __future__ import annotations

import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from fastfeat.audio.reading import Excerpt, open_audio
from fastfeat.cli.formats import EVENT_COLUMNS, PRINTERS, as_text, event_record
from fastfeat.cli.terminal import printable
from fastfeat.data.events import Event
from fastfeat.errors import FastfeatError
from fastfeat.model.encoder import Encoder
from fastfeat.storage import replacing

_ENDINGS = {
    "table": ".events.txt",
    "csv": ".csv",
    "jsonl": ".jsonl",
    "raven": ".Table.1.selections.txt",
    "audacity": ".txt",
}
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Begin Path", "File Offset (s)", "Annotation", "Probability"),
)
_NOT_IN_NAMES = re.compile(r"""[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$""")


class Exporter:
    """`tables` is a folder and a format, and `clips` a folder. Both mirror subfolders."""

    def __init__(
        self, paths: Sequence[str], files: Sequence[str], encoder: Encoder, tables: Any, clips: Any
    ) -> None:
        self._encoder, self._tables, self._clips = encoder, tables, clips
        for folder in filter(None, [tables and tables[0], clips]):
            Path(folder).mkdir(parents=True, exist_ok=True)
        self._names = _mirrored(paths, files) if tables or clips else {}

    def write(self, path: str, events: list[Event]) -> None:
        """Write a recording's files. Then raise if any was already there with other contents."""
        kept = [target for target, data in self._files(path, events) if not _create(target, data)]
        if kept:
            more = f" (and {len(kept) - 1} more)" if kept[1:] else ""
            raise FastfeatError(
                f"{kept[0]}{more}: is already there and differs, so it was kept; "
                "move it away, or name another folder"
            )

    def _files(self, path: str, events: list[Event]) -> Iterator[tuple[Path, bytes]]:
        if self._tables:
            folder, layout = self._tables
            text = self._table(layout, path, events).encode(errors="surrogateescape")
            yield Path(folder, self._names[path] + _ENDINGS[layout]), text
        for event in events if self._clips else ():
            label = _NOT_IN_NAMES.sub("_", str(event.label)) or "_"
            name = f"{self._names[path]}_{event.start:.3f}s_{label}.wav"
            yield Path(self._clips, label, name), self._clip(path, event)

    def _table(self, layout: str, path: str, events: list[Event]) -> str:
        whole = os.path.abspath(path)  # noqa: PTH100
        with redirect_stdout(io.StringIO()) as text:
            if layout == "audacity":
                for event in events:
                    print(f"{event.start:.6f}\t{event.end:.6f}\t{printable(event.label)}")
            elif layout == "raven":
                print(*_RAVEN_COLUMNS, sep="\t")
                for number, event in enumerate(events, 1):
                    box = event.start, event.end, 0.0, self._encoder.band.fmax
                    source = printable(whole), event.start
                    verdict = as_text(printable(event.label)), event.probability
                    print(number, "Spectrogram 1", 1, *box, *source, *verdict, sep="\t")
            else:
                printer = PRINTERS[layout](
                    EVENT_COLUMNS, [whole], [x.label for x in events] or [""]
                )
                for event in events:
                    printer.row(event_record(whole, event))
        return text.getvalue()

    def _clip(self, path: str, event: Event) -> bytes:
        margin = (self._encoder.settings.window_seconds or 0) / 2
        excerpt = Excerpt(path, max(0, event.start - margin), event.end + margin)
        with open_audio(excerpt) as stream:
            samples, data = np.concatenate(list(stream.blocks())), io.BytesIO()
        samples /= max(1, np.abs(samples).max())
        soundfile.write(data, samples, stream.rate, "PCM_24", format="WAV")
        return data.getvalue()


def _mirrored(paths: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Return each file's path below all that were named, with no extension unless two share it."""
    named = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    folders = [(path if path.is_dir() else path.parent).parts for path in named]
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))
    below = {}
    for file in files:
        parts = Path(os.path.abspath(file)).parts  # noqa: PTH100
        below[file] = Path(*(parts[depth:] if depth else [parts[0].strip(":\\"), *parts[1:]]))
    stems = Counter(str(name.with_suffix("")).casefold() for name in set(below.values()))
    return {
        file: str(name if stems[str(stem).casefold()] > 1 else stem)
        for file, name in below.items()
        for stem in [name.with_suffix("")]
    }


def _create(target: Path, data: bytes) -> bool:
    """Write a new file. Tell whether it now holds the data, as it may from an earlier run."""
    if os.path.lexists(target):
        return (
            target.is_file() and target.stat().st_size == len(data) and target.read_bytes() == data
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        file.write(data)
    return True
