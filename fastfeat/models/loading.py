"""Open a model file."""

from __future__ import annotations

from typing import Any

import fastfeat
from fastfeat.storage import StrPath, blaming, read_model

_KINDS = ("AudioClassifier", "AudioEncoder", "PatchEncoder", "PatternCNN")


def load(path: StrPath) -> Any:
    """Return the estimator in a model file. A file that is not sound raises `ModelFileError`."""
    kind, state = read_model(path)
    with blaming(path):
        if kind not in _KINDS:
            raise ValueError(f"it holds an unknown kind of model, {kind!r:.40}")
        return getattr(fastfeat, kind).from_state(state)
