"""A labelled stretch of a recording."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

BACKGROUND = frozenset({"background", "noise", "other", "_background_noise_"})  # hold no event


@dataclass(frozen=True, order=True, slots=True)
class Event:
    """A sound from `start` to `end`, in seconds. A moment ends where it starts."""

    start: float
    end: float
    label: Any  # a string, or in Python an integer
    probability: float = 1.0
