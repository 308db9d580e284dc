"""What a check reports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fastfeat.audio.reading import Excerpt, clip_name
from fastfeat.data.dataset import Dataset
from fastfeat.errors import AudioError

KINDS = ("duplicate", "label", "outlier", "leak", "cue")
_MOST_NAMES = 5


@dataclass(frozen=True)
class Finding:
    """A fault in some rows of a data set. The message says what to do, and names no file."""

    kind: str
    rows: list[int]
    message: str
    suggestion: Any = None  # a class, or a tuple of tags


@dataclass(frozen=True)
class Check:
    """The clips that could be heard, and the findings: by kind, and the surest first."""

    data: Dataset
    findings: list[Finding]
    skipped: list[AudioError]
    seconds: float

    def of_kind(self, kind: str) -> list[Finding]:
        """Return the findings of one kind."""
        return [finding for finding in self.findings if finding.kind == kind]

    def to_json(self) -> dict[str, Any]:
        """Return the whole check as JSON values."""
        return {
            "findings": list(map(self._finding_json, self.findings)),
            "clips": len(self.data),
            "skipped": [{"path": error.clip, "error": error.reason} for error in self.skipped],
            "seconds": self.seconds,
        }

    def _finding_json(self, finding: Finding) -> dict[str, Any]:
        clips = [self.data.clips[row] for row in finding.rows]
        paths = [clip_name(clip.path if isinstance(clip, Excerpt) else clip) for clip in clips]
        fields: dict[str, Any] = {"kind": finding.kind, "paths": paths, "message": finding.message}
        for name in ("start", "end") if any(isinstance(x, Excerpt) for x in clips) else ():
            fields[f"{name}s"] = [getattr(clip, name, None) for clip in clips]
        return fields if finding.suggestion is None else fields | {"suggestion": finding.suggestion}


def label_sets(data: Dataset) -> list[tuple[str, ...]]:
    """Return the names that each clip bears, under any task. An unlabelled clip has none."""
    each = ([label] if isinstance(label, str) else label for label in data.labels)
    return [tuple(sorted({getattr(x, "label", x) for x in own} - {""})) for own in each]


def listed(names: Iterable[Any]) -> str:
    """Return a few names for a sentence, as in 'a', 'b' and 3 more."""
    words = [repr(str(name)) for name in names]
    if len(words) > _MOST_NAMES:
        words[_MOST_NAMES - 1 :] = [f"{len(words) - _MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
