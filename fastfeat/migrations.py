"""Bring the state of an older model file up to the present format, one version at a time.

A migration edits plain dicts, and gives each new setting the value with which a model behaves
as it did. Released formats are fixed, so nothing here may read a preset or a default.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]


def _from_format_1(kind: str, state: State) -> None:
    if kind == "PatchEncoder":
        state["settings"]["channel_axis"] = -1
    if kind in ("AudioClassifier", "AudioEncoder"):
        encoder = state["encoder"] = state.pop("pipeline")
        encoder["preset"] = state.pop("preset")
        encoder["event_share"] = None
        settings, features = encoder["settings"], encoder.pop("features")
        kind_of_view = settings.pop("features")
        settings |= {"copies": 0, "copy_weight": 1.0, "square_roots": False}
        for view in settings["views"]:
            view["features"] = kind_of_view
            if "floor_db" in view:
                view["over_median"] = None
        for patches in features.get("encoders", []):
            _from_format_1("PatchEncoder", patches)
        encoder["views"] = features.get("networks") or [[one] for one in features["encoders"]]
    if kind == "AudioClassifier":
        head = state["head"]
        head |= {"classes": state.pop("classes"), "counts": state.pop("class_counts")}
        head |= {"bias": np.zeros(len(head["classes"])), "familiarity": None}
        state["task"] = "classes"


MIGRATIONS: dict[int, Callable[[str, State], None]] = {1: _from_format_1}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(kind: str, state: State, version: int) -> State:
    """Return the state, which was saved in format `version`, in the present format."""
    for older in range(version, FORMAT_VERSION):
        MIGRATIONS[older](kind, state)
    return state
