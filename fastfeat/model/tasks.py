"""The tasks. Each has targets, which training fits, and a head, which answers and is scored."""

from __future__ import annotations

from fastfeat.data.dataset import Dataset
from fastfeat.model.classes import ClassHead, ClassMetrics, ClassTargets
from fastfeat.model.tags import TagHead, TagMetrics, TagTargets

Targets = ClassTargets | TagTargets
Head = ClassHead | TagHead
Metrics = ClassMetrics | TagMetrics

HEADS: dict[str, type[Head]] = {"classes": ClassHead, "tags": TagHead}


def targets_of(data: Dataset) -> Targets:
    """Check a table's labels for its task."""
    if data.task == "tags":
        return TagTargets.of(data.labels, data.tags)
    return ClassTargets.of(data.labels)
