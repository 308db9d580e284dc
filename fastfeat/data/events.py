"""A labelled stretch of a recording."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, order=True, slots=True)
class Event:
    """A sound from `start` to `end`, in seconds. A moment ends where it starts."""

    start: float
    end: float
    label: str
    probability: float = 1.0
