"""Turn a preset and the user's overrides into a complete, checked set of settings.

Users and model files name the settings in one flat mapping, with a list of "views" in it.
A file holds all of them, so a later change to a preset cannot reach it.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from fastfeat import checks
from fastfeat.audio.augmentation import Augmentation
from fastfeat.audio.front_end import FrontEnd
from fastfeat.audio.reading import MAX_RATE, MIN_RATE, MIN_SECONDS
from fastfeat.checks import setting
from fastfeat.cnn.plain import PlainNetwork
from fastfeat.errors import SettingError
from fastfeat.model.presets import PRESETS, TASK_PRESETS
from fastfeat.patches.plain import PlainEncoder
from fastfeat.storage import State, with_tuples

SEGMENT_SECONDS = MIN_SECONDS, 600
ENCODERS: dict[str, Any] = {"patches": PlainEncoder, "networks": PlainNetwork}
# The settings that exist only with a kind of view, or with a classifier.
_OF_VIEWS = {"patches": ("window_seconds", "cell_blend"), "networks": ("subsets", "withheld")}
CLASSIFIERS = {"ridge": ("alpha",), "svm": ("C",), "tree": ("max_depth", "min_samples_leaf")}
_NOT_SETTINGS = ("random_state", "n_jobs", "image_shape", "channel_axis")


def _classifier(name: str, value: Any) -> Any:
    is_estimator = not isinstance(value, type) and hasattr(value, "fit")
    is_described = isinstance(value, dict) and list(value) == ["repr"]  # see `to_json`
    if not (is_estimator or is_described or value in list(CLASSIFIERS)):
        checks.refuse(name, f"one of {', '.join(CLASSIFIERS)}, or a scikit-learn one", value)
    return value


def _subsets(name: str, value: Any) -> Any:
    if not isinstance(value, list):
        return checks.whole(name, value, 2, 1000)
    if not value or not all(isinstance(x, list) and len(set(map(str, x))) > 1 for x in value):
        checks.refuse(name, "a number of classes, lists of two or more labels, or None", value)
    return value


@dataclass(frozen=True)
class ViewSettings:
    """One spectrogram, and the unfitted dictionary or network that reads it."""

    front_end: FrontEnd
    features: str
    encoder: PlainEncoder | PlainNetwork

    def to_json(self) -> State:
        own = {name: x for name, x in asdict(self.encoder).items() if name not in _NOT_SETTINGS}
        return {"features": self.features, **self.front_end.in_use(), **own}


@dataclass(frozen=True)
class Settings:
    """Everything that can be set, as docs/presets.md explains it."""

    views: tuple[ViewSettings, ...]
    augmentation: Augmentation
    sample_rate: int | None = setting(None, checks.whole, MIN_RATE, MAX_RATE)
    fmax: float | None = setting(None, checks.number, 10, MAX_RATE / 2)
    segment_seconds: float | None = setting(None, checks.number, *SEGMENT_SECONDS)
    max_segment_seconds: float = setting(10.0, checks.number, *SEGMENT_SECONDS)
    max_training_seconds: float | None = setting(None, checks.number, MIN_SECONDS, 36_000)
    copy_weight: float | None = setting(None, checks.number, 0.001, 10)
    window_seconds: float | None = setting(None, checks.number, 0.01, SEGMENT_SECONDS[1])
    window_overlap: float = setting(0.5, checks.number, 0, 0.95)
    cell_blend: float = setting(0.0, checks.number, 0, 0.95)
    subsets: int | list[list[Any]] | None = setting(None, _subsets)
    withheld: float = setting(0.1, checks.number, 0, 0.5)
    square_roots: bool = setting(False, checks.flag)
    classifier: Any = setting("ridge", _classifier)
    vote: bool = setting(False, checks.flag)
    alpha: float | None = setting(None, checks.number, 1e-6, 1e6)
    C: float = setting(1e-3, checks.number, 1e-9, 1e6)
    max_depth: int | None = setting(None, checks.whole, 1, 1000)
    min_samples_leaf: int = setting(5, checks.whole)

    @property
    def has_networks(self) -> bool:
        """Tell whether some features are learned from labels."""
        return any(view.features == "networks" for view in self.views)

    def to_json(self) -> State:
        """Return the settings in use, flat. A scikit-learn classifier is only described."""
        chosen = [self.classifier, *(view.features for view in self.views)]
        owned = (_OF_VIEWS | CLASSIFIERS).items()
        idle = [name for owner, names in owned if owner not in chosen for name in names]
        flat = {x.name: getattr(self, x.name) for x in fields(self) if x.metadata}
        flat = {name: value for name, value in flat.items() if name not in idle}
        if not isinstance(self.classifier, str | dict):
            flat["classifier"] = {"repr": " ".join(repr(self.classifier).split())}
        views = [view.to_json() for view in self.views]
        return _plain("views", {**flat, **asdict(self.augmentation), "views": views})

    @classmethod
    def from_json(cls, flat: State) -> Settings:
        """Return settings read from a file, if they are complete and valid."""
        settings = override(flat, {})
        if settings.to_json() != flat:
            raise ValueError("its settings are incomplete")
        return settings


def resolve(
    preset: str, overrides: Mapping[str, Any] | None = None, task: str = "classes"
) -> Settings:
    """Return every setting of `preset`. An override of a view's setting reaches all views."""
    presets = PRESETS | TASK_PRESETS[task]
    return override(presets[checks.choice("preset", preset, PRESETS)], overrides or {})


def override(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Return `base` with the overrides applied and the gaps filled by defaults."""
    overrides = {name: _plain(name, value) for name, value in overrides.items()}
    given = {**base, **overrides}
    views = checks.several(
        "views",
        given.get("views", [{}]),
        range(1, 17),
        lambda name, own: _view(name, base, own, overrides),
    )
    augmentation = checks.built(Augmentation, given)
    settings = checks.built(Settings, given, views=views, augmentation=augmentation)
    flat = settings.to_json()
    for wanted, view in zip(overrides.get("views", []), flat["views"], strict=False):
        _refuse_unknown(wanted, list(view))
    _refuse_unknown(overrides, [*flat, *(name for view in flat["views"] for name in view)])
    return settings


def for_head(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return a fitted encoder's settings with the overrides, which must leave its features be."""
    flat = settings.to_json()
    changed = override(flat, overrides)
    free = {"classifier", "vote", "window_seconds", "window_overlap", "max_training_seconds"}
    free |= {"copy_weight", "square_roots", *vars(settings.augmentation)}.union(
        *CLASSIFIERS.values()
    )
    for name in overrides.keys() - free:
        if any(changed.to_json().get(part) != flat.get(part) for part in (name, "views")):
            raise SettingError(
                f"the encoder has already been fitted with its own {name}; "
                f"only {', '.join(sorted(free))} can change"
            )
    return changed


def _view(
    name: str, base: Mapping[str, Any], own: Any, overrides: Mapping[str, Any]
) -> ViewSettings:
    if not isinstance(own, dict):
        checks.refuse(name, "a dict", own)
    given = {**base, **own, **overrides}
    features = checks.choice("features", given.get("features", "patches"), ENCODERS)
    names = {one.name for one in fields(ENCODERS[features])}.difference(_NOT_SETTINGS)
    encoder = ENCODERS[features](**with_tuples({n: given[n] for n in names & given.keys()}))
    encoder.check_settings()
    return ViewSettings(checks.built(FrontEnd, given), features, encoder)


def _refuse_unknown(given: Mapping[str, Any], known: list[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            names = ", ".join(sorted(set(known), key=str.lower))
            raise SettingError(f"no setting {name!r} here{hint}; the settings are {names}")


def _plain(name: str, value: Any) -> Any:
    """Return `value` as it would come back from a model file."""
    if name == "classifier":
        return value
    if name in ("key_shifts", "tempos") and np.isscalar(value):
        value = [value]
    try:
        return json.loads(json.dumps(value, default=lambda array: array.tolist()))
    except (AttributeError, TypeError):
        checks.refuse(name, "numbers, text or lists", value)
