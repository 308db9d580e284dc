"""The tasks. Each has targets, which training fits, and a head, which answers and is scored."""

from __future__ import annotations

from fastfeat.data.dataset import Dataset
from fastfeat.model.classes import ClassHead, ClassMetrics, ClassTargets
from fastfeat.model.events.head import EventHead
from fastfeat.model.events.metrics import EventMetrics
from fastfeat.model.events.targets import EventTargets
from fastfeat.model.tags import TagHead, TagMetrics, TagTargets

ClipTargets = ClassTargets | TagTargets  # the tasks with one answer for a whole clip
ClipHead = ClassHead | TagHead
Head = ClipHead | EventHead
Metrics = ClassMetrics | TagMetrics | EventMetrics

HEADS: dict[str, type[Head]] = {"classes": ClassHead, "tags": TagHead, "events": EventHead}


def targets_of(data: Dataset) -> ClipTargets | EventTargets:
    """Check a table's labels for its task."""
    if data.task == "events":
        return EventTargets.of(data.labels)
    if data.task == "tags":
        return TagTargets.of(data.labels, data.tags)
    return ClassTargets.of(data.labels)
