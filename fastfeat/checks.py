"""The one way to validate a setting or an argument.

Each check takes a name and a value. It returns the value in its plain form, or raises a
`SettingError`, which is a `ValueError`, that says what the value must be.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.random import Generator, RandomState
from numpy.typing import NDArray

from fastfeat.errors import SettingError

Value = TypeVar("Value")


def refuse(name: str, wanted: str, value: Any) -> NoReturn:
    """Raise the error of a failed check."""
    raise SettingError(f"{name} must be {wanted}, not {value!r:.200}")


def whole(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """Check a whole number in a closed range."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        refuse(name, f"a whole number from {least:,} to {most:,}", value)
    return int(value)


def number(name: str, value: Any, least: float = 0, most: float = 1e30) -> float:
    """Check a number in a closed range."""
    if not isinstance(value, Real) or isinstance(value, bool) or not least <= float(value) <= most:
        refuse(name, f"a number from {least:g} to {most:g}", value)
    return float(value)


def positive(name: str, value: Any) -> float:
    """Check a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        refuse(name, "a number above 0", value)
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Check True or False."""
    if not isinstance(value, bool | np.bool_):
        refuse(name, "True or False", value)
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Check one of some names."""
    if not isinstance(value, str) or value not in options:
        refuse(name, f"one of {', '.join(options)}", value)
    return value


def several(
    name: str, value: Any, counts: Collection[int], check: Callable[..., Value], *limits: Any
) -> tuple[Value, ...]:
    """Check a list whose length is one of `counts`, and each value in it."""
    if np.isscalar(value) or not hasattr(value, "__len__") or len(value) not in counts:
        lengths = " or ".join(map(str, counts)) if len(counts) < 3 else f"up to {max(counts)}"
        refuse(name, f"a list of {lengths} values", value)
    return tuple(check(f"each value of {name}", one, *limits) for one in value)


def pair(name: str, value: Any) -> tuple[int, int]:
    """Check (rows, columns)."""
    rows, columns = several(name, value, [2], whole)
    return rows, columns


def steps(stride: Any) -> tuple[int, int]:
    """Check a stride: one number, or (rows, columns)."""
    return pair("stride", (stride, stride) if np.isscalar(stride) else stride)


def weights(sample_weight: Any, n_samples: int) -> NDArray[np.float64]:
    """Return a weight for each sample, from None, one number or one for each."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, float)
    if weights.shape not in [(), (n_samples,)]:
        refuse("the shape of sample_weight", f"({n_samples},)", weights.shape)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        refuse("sample_weight", "finite, zero or more, and not all zero", sample_weight)
    return np.full(n_samples, weights)


def seed(random_state: Any) -> Any:
    """Check `random_state`, without drawing from it."""
    is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
    if not is_seed and not isinstance(random_state, Generator | RandomState | None):
        refuse("random_state", "None, a whole number from 0 or a generator", random_state)
    return random_state


def generator(random_state: Any) -> Generator:
    """As in scikit-learn, None draws on NumPy's global state."""
    source = seed(random_state)
    if source is None or isinstance(source, RandomState):
        source = (source or np.random).randint(2**31)
    return np.random.default_rng(source)


def setting(default: Any, check: Callable[..., Any], *limits: Any, optional: bool = False) -> Any:
    """Return a dataclass field that `built` checks. It may be None if optional, or by default."""
    rule = {"check": check, "limits": limits, "optional": optional or default is None}
    return field(default=default, metadata=rule)


def built(kind: type[Value], given: Mapping[str, Any], **more: Any) -> Value:
    """Return a dataclass of `setting` fields, with those that are given checked."""
    for one in fields(kind):  # type: ignore[arg-type]
        if one.metadata and one.name in given:
            check, limits, optional = one.metadata.values()
            value = given[one.name]
            more[one.name] = None if optional and value is None else check(one.name, value, *limits)
    return kind(**more)
