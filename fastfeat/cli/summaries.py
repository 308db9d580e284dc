"""An evaluation in sentences and tables, which the terminal and the report share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastfeat.cli.inspecting import listening
from fastfeat.cli.terminal import amount, printable
from fastfeat.evaluation.results import Evaluation
from fastfeat.model.classes import ClassMetrics
from fastfeat.model.events.metrics import EventFigures, EventMetrics
from fastfeat.model.tags import TagMetrics

WIDEST_CONFUSION = 20  # classes
_PAIRS = 10


class Table(NamedTuple):
    """Cells of text. The first column names the row."""

    header: list[str]
    rows: list[list[str]]


def findings(evaluation: Evaluation) -> list[str]:
    """Return the main figures."""
    metrics = evaluation.metrics
    if isinstance(metrics, EventMetrics):
        return [
            f"F1 {metrics.f1:.1%} (precision {metrics.precision:.1%}, recall {metrics.recall:.1%}),"
            f" with {metrics.false_alarms_per_hour:,.1f} false alarms an hour",
            f"Mean average precision {metrics.score:.1%}; F1 of whole seconds "
            f"{metrics.segment_f1:.1%}; {60 * metrics.hours:,.1f} minutes scanned",
        ]
    if isinstance(metrics, TagMetrics):
        auc = "" if metrics.auc is None else f", AUC {metrics.auc:.3f}"
        return [f"Mean average precision {metrics.score:.1%}{auc}, F1 {metrics.f1:.1%}"]
    (low, high), degraded = metrics.interval, evaluation.degraded
    return [
        f"Accuracy {metrics.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"balanced {metrics.balanced_accuracy:.1%}",
        f"With synthetic noise 5 dB down {degraded['noise']:.1%}, "
        f"in a synthetic room {degraded['room']:.1%}",
        f"Refused as unfamiliar {metrics.refused:.1%}; "
        f"calibration error {metrics.calibration_error:.3f}",
    ]


def by_label(evaluation: Evaluation, with_confusion: bool = False) -> Table:
    """Return each class's or tag's figures, the worst first."""
    metrics = evaluation.metrics
    if isinstance(metrics, EventMetrics):
        header = ["label", "events", "average precision", "precision", "recall", "false alarms/h"]
        worst_first = sorted(
            metrics.labels.items(), key=lambda x: (not x[1].count, x[1].average_precision or 0)
        )
        return Table(header, [_event_cells(*pair) for pair in worst_first])
    if isinstance(metrics, TagMetrics):
        tags = sorted(metrics.tags.items(), key=lambda pair: pair[1].average_precision)
        shares = ((x.average_precision, x.precision, x.recall) for _, x in tags)
        pairs = zip(tags, shares, strict=True)
        rows = [[name, str(x.count), *map(_percent, own)] for (name, x), own in pairs]
        return Table(["tag", "clips", "average precision", "precision", "recall"], rows)
    names = [str(name) for name in evaluation.model.classes]
    order = sorted(range(len(names)), key=lambda index: metrics.recall.get(names[index], 2))
    columns = order if with_confusion else []
    repeats = evaluation.folds[-1].repeat + 1
    rows = [
        [
            names[index],
            str(sum(metrics.confusion[index]) // repeats),
            *(_percent(x.get(names[index])) for x in (metrics.recall, metrics.precision)),
            *(str(metrics.confusion[index][column]) for column in columns),
        ]
        for index in order
    ]
    return Table(["class", "clips", "recall", "precision", *(names[i][:9] for i in columns)], rows)


def confused_pairs(evaluation: Evaluation) -> Table:
    """Return the commonest mistakes between two classes."""
    assert isinstance(evaluation.metrics, ClassMetrics)
    counts, names = np.array(evaluation.metrics.confusion), evaluation.model.classes
    np.fill_diagonal(counts, 0)
    cells = np.argwhere(counts)[np.argsort(-counts[counts > 0], kind="stable")[:_PAIRS]]
    rows = [
        [str(names[true]), str(names[taken]), str(counts[true, taken])] for true, taken in cells
    ]
    return Table(["class", "taken for", "times"], rows)


def summary(evaluation: Evaluation) -> str:
    """Return an evaluation as text."""
    model, folds = evaluation.model, evaluation.folds
    lines = [
        *findings(evaluation),
        f"Task {model.task}, preset {model.encoder.preset}, {evaluation.protocol}, "
        f"in {evaluation.seconds:.1f} s",
        f"It hears {listening(model.encoder)}",
        *(["Folds: " + " ".join(f"{fold.score:.1%}" for fold in folds)] if folds[1:] else []),
        *evaluation.notes,
    ]
    if evaluation.skipped:
        lines.append(f"Skipped {amount(len(evaluation.skipped), 'clip')} that could not be used")
    is_narrow = len(model.classes) <= WIDEST_CONFUSION
    tables = [by_label(evaluation, with_confusion=is_narrow)]
    if model.task == "classes" and not is_narrow:
        tables.append(confused_pairs(evaluation))
    return "\n\n".join(["\n".join(map(printable, lines)), *(_aligned(x) for x in tables if x.rows)])


def _event_cells(label: str, figures: EventFigures) -> list[str]:
    shares = figures.average_precision, figures.precision, figures.recall if figures.count else None
    return [
        label,
        str(figures.count),
        *map(_percent, shares),
        f"{figures.false_alarms_per_hour:.1f}",
    ]


def _aligned(table: Table) -> str:
    rows = [list(map(printable, row)) for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    )


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
