"""Turn a preset and the user's overrides into a complete, checked set of settings.

Resolved settings are plain JSON (but for a scikit-learn classifier), so a model file holds
them as they are and a later change to a preset cannot reach it.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np

from fastfeat.audio.augmentation import AUGMENTATION_SETTINGS
from fastfeat.audio.front_end import FRONT_ENDS, front_end_defaults
from fastfeat.audio.listener import MIN_SECONDS
from fastfeat.audio.reading import MAX_RATE, MIN_RATE
from fastfeat.errors import SettingError
from fastfeat.model.presets import PRESETS
from fastfeat.storage import with_tuples

Settings = dict[str, Any]
Rule = tuple[Callable[[Any], bool], str]

_GENERAL: Settings = {
    "sample_rate": None,
    "fmax": None,
    "segment_seconds": None,
    "max_segment_seconds": 10.0,
    "max_training_seconds": 60.0,
    **AUGMENTATION_SETTINGS,
    "window_overlap": 0.5,
    "features": "patches",
    "classifier": "ridge",
    "vote": False,
}
_FEATURES: dict[str, Settings] = {
    "patches": {"window_seconds": None, "cell_blend": 0.0},
    "networks": {"subsets": None, "withheld": 0.1},
}
_ESTIMATORS = {  # by name, so that only the one in use is imported
    "patches": "fastfeat.patches.plain:PlainEncoder",
    "networks": "fastfeat.cnn.estimator:PatternCNN",
}
CLASSIFIERS: dict[str, Settings] = {
    "ridge": {"alpha": None},
    "svm": {"C": 1e-3},
    "tree": {"max_depth": None, "min_samples_leaf": 5},
}
_HEAD_SETTINGS = (
    "classifier",
    "vote",
    "window_seconds",
    "window_overlap",
    "max_training_seconds",
    *AUGMENTATION_SETTINGS,
)
_NOT_SETTINGS = ("random_state", "n_jobs", "image_shape", "channel_axis")
_MAX_VIEWS = 16
MAX_SEGMENT_SECONDS = 600


def _number(low: float, high: float, kinds: tuple[type, ...] = (int, float)) -> Rule:
    noun = "a number" if float in kinds else "a whole number"
    return lambda v: type(v) in kinds and low <= v <= high, f"{noun} from {low:g} to {high:g}"


def _whole(low: int, high: int) -> Rule:
    return _number(low, high, (int,))


def _optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule[0](value), f"{rule[1]}, or None"


def _list_of(rule: Rule, shortest: int, longest: int) -> Rule:
    count = longest if shortest == longest else f"up to {longest}"
    return (
        lambda v: isinstance(v, list) and shortest <= len(v) <= longest and all(map(rule[0], v)),
        f"a list of {count} values, each {rule[1]}",
    )


def _one_of(names: Mapping[str, object]) -> Rule:
    return lambda value: isinstance(value, str) and value in names, f"one of {', '.join(names)}"


def _is_classifier(value: Any) -> bool:
    if isinstance(value, str):
        return value in CLASSIFIERS
    if isinstance(value, dict):  # see `storable`
        return list(value) == ["repr"]
    return not isinstance(value, type) and hasattr(value, "fit") and hasattr(value, "predict")


def _is_subsets(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(part, list) and len(set(map(str, part))) > 1 for part in value
        )
    return value is None or _whole(2, 1000)[0](value)


# PatchEncoder and PatternCNN check their own settings.
_RULES: dict[str, Rule] = {
    "sample_rate": _optional(_whole(MIN_RATE, MAX_RATE)),
    "fmax": _optional(_number(100, MAX_RATE / 2)),
    "segment_seconds": _optional(_number(MIN_SECONDS, MAX_SEGMENT_SECONDS)),
    "max_segment_seconds": _number(MIN_SECONDS, MAX_SEGMENT_SECONDS),
    "max_training_seconds": _number(MIN_SECONDS, 36_000),
    "key_shifts": _list_of(_number(-12, 12), 0, 24),
    "tempos": _list_of(_number(0.5, 2), 0, 24),
    "noise_db": _optional(_list_of(_number(0, 100), 2, 2)),
    "window_seconds": _optional(_number(0.01, MAX_SEGMENT_SECONDS)),
    "window_overlap": _number(0, 0.95),
    "cell_blend": _number(0, 0.95),
    "features": _one_of(_FEATURES),
    "subsets": (_is_subsets, "a number of classes, lists of two or more labels, or None"),
    "withheld": _number(0, 0.5),
    "classifier": (_is_classifier, f"one of {', '.join(CLASSIFIERS)}, or a scikit-learn one"),
    "vote": (lambda value: isinstance(value, bool), "True or False"),
    "alpha": _optional(_number(1e-6, 1e6)),
    "C": _number(1e-9, 1e6),
    "max_depth": _optional(_whole(1, 1000)),
    "min_samples_leaf": _whole(1, 10**6),
    "front_end": _one_of(FRONT_ENDS),
    "n_fft": _whole(16, 32_768),
    "hop_length": _whole(16, 32_768),
    "n_mels": _whole(1, 1024),
    "n_mfcc": _whole(1, 1024),
    "n_bins": _whole(1, 2048),
    "bins_per_octave": _whole(1, 256),
    "fmin": _optional(_number(0, MAX_RATE / 2)),
    "shrink": _list_of(_whole(1, 64), 2, 2),
    "gain_frames": _optional(_whole(2, 10_000)),
    "floor_db": _optional(_number(0, 120)),
}


def resolve(preset: str, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Return every setting of `preset`. An override of a view's setting reaches all views."""
    if not isinstance(preset, str) or preset not in PRESETS:
        raise SettingError(f"no preset {preset!r}; the presets are {', '.join(PRESETS)}")
    return override(PRESETS[preset], overrides or {})


def override(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Return `base` with the overrides applied and the gaps filled by defaults."""
    overrides = {name: _plain(name, value) for name, value in overrides.items()}
    given = {**base, **overrides}
    settings = _filled(_GENERAL, given)
    settings |= _filled(_FEATURES[settings["features"]], given)
    if isinstance(settings["classifier"], str):
        settings |= _filled(CLASSIFIERS[settings["classifier"]], given)

    views = given.get("views", [{}])
    _check("views", views, _list_of((lambda view: isinstance(view, dict), "a dict"), 1, _MAX_VIEWS))
    settings["views"] = [_view(settings, {**base, **view, **overrides}) for view in views]
    for wanted, view in zip(overrides.get("views", []), settings["views"], strict=False):
        _refuse_unknown(wanted, list(view))
    _refuse_unknown(overrides, [*settings, *(name for view in settings["views"] for name in view)])
    return settings


def storable(settings: Settings) -> Settings:
    """Return the settings as JSON, in which a scikit-learn classifier is only described."""
    classifier = settings["classifier"]
    if isinstance(classifier, str | dict):
        return settings
    return {**settings, "classifier": {"repr": " ".join(repr(classifier).split())}}


def for_head(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return a fitted encoder's settings with the overrides, which must leave its features be."""
    changed = override(settings, overrides)
    free = {*_HEAD_SETTINGS, *(name for own in CLASSIFIERS.values() for name in own)}
    for name in overrides.keys() - free:
        if any(changed.get(part) != settings.get(part) for part in (name, "views")):
            raise SettingError(
                f"the encoder has already been fitted with its own {name}; "
                f"only {', '.join(sorted(free))} can change"
            )
    return changed


def checked(settings: Settings) -> Settings:
    """Return settings read from a file if they are complete and valid."""
    if override(settings, {}) != settings:
        raise ValueError("its settings are incomplete")
    return settings


def estimator_for(settings: Settings, view: Settings, **more: Any) -> Any:
    """Return a view's unfitted encoder or network."""
    own = front_end_defaults(view["front_end"])
    given = with_tuples({name: value for name, value in view.items() if name not in own})
    return _estimator_class(settings)(**given, **more)


def _estimator_class(settings: Settings) -> Any:
    return resolve_name(_ESTIMATORS[settings["features"]])


def _view(settings: Settings, given: Mapping[str, Any]) -> Settings:
    front_end = _filled({"front_end": "mel"}, given)["front_end"]
    parameters = vars(_estimator_class(settings)())
    defaults = {name: value for name, value in parameters.items() if name not in _NOT_SETTINGS}
    view = _filled(front_end_defaults(front_end) | defaults, given)
    try:
        estimator_for(settings, view).check_settings()
    except (ValueError, TypeError) as error:
        raise SettingError(str(error)) from error
    return view


def _filled(defaults: Settings, given: Mapping[str, Any]) -> Settings:
    values = {name: _plain(name, given.get(name, default)) for name, default in defaults.items()}
    for name in values.keys() & _RULES.keys():
        _check(name, values[name], _RULES[name])
    return values


def _check(name: str, value: Any, rule: Rule) -> None:
    if not rule[0](value):
        raise SettingError(f"{name} cannot be {value!r}; it must be {rule[1]}")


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
    except (AttributeError, TypeError) as error:
        raise SettingError(f"{name} cannot be {value!r}; use numbers, text or lists") from error
