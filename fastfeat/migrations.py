"""Bring the state of an older model file up to the present format, one version at a time.

A migration edits plain dicts, and gives each new setting the value with which a model behaves
as it did. Released formats are fixed, so nothing here may read a preset or a default.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

State = dict[str, Any]


def _from_format_1(kind: str, state: State) -> None:
    if kind == "PatchEncoder":
        state["settings"]["channel_axis"] = -1
    if kind in ("AudioClassifier", "AudioEncoder"):
        for encoder in state["pipeline"]["features"].get("encoders", []):
            _from_format_1("PatchEncoder", encoder)


MIGRATIONS: dict[int, Callable[[str, State], None]] = {1: _from_format_1}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(kind: str, state: State, version: int) -> State:
    """Return the state, which was saved in format `version`, in the present format."""
    for older in range(version, FORMAT_VERSION):
        MIGRATIONS[older](kind, state)
    return state
