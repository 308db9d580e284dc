"""Open a model file."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from fastfeat.storage import StrPath, blaming, read_model

# For each kind of file, the least that can hold it. By name, so that nothing else is imported.
_PLAIN_CLASSES = {
    "AudioClassifier": "fastfeat.model.trained:TrainedModel",
    "AudioEncoder": "fastfeat.model.trained:TrainedEncoder",
    "PatchEncoder": "fastfeat.patches.plain:PlainEncoder",
    "PatternCNN": "fastfeat:PatternCNN",
}


def load(path: StrPath) -> Any:
    """Return the estimator in a model file. A file that is not sound raises `ModelFileError`."""
    return _load(path, {kind: f"fastfeat:{kind}" for kind in _PLAIN_CLASSES})[1]


def load_plain(path: StrPath) -> tuple[str, Any]:
    """Return a model file's kind, and its contents without the scikit-learn interface."""
    return _load(path, _PLAIN_CLASSES)


def _load(path: StrPath, classes: dict[str, str]) -> tuple[str, Any]:
    kind, state = read_model(path)
    with blaming(path):
        if kind not in list(classes):
            raise ValueError(f"it holds an unknown kind of model, {kind!r:.40}")
        return kind, resolve_name(classes[kind]).from_state(state)
