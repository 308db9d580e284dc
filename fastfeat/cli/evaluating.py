"""`fastfeat evaluate`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import click

from fastfeat.cli import inputs
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import printable
from fastfeat.data.dataset import source_file
from fastfeat.evaluation.protocols import cross_validate, score_model, train_and_test
from fastfeat.evaluation.results import Evaluation

_FOLD_OPTIONS = ("folds", "repeats", "ignore_groups")
_WIDEST_CONFUSION = 20  # classes


def evaluate(
    data: str,
    model: str | None,
    split: list[str] | None,
    folds: int | None,
    repeats: int | None,
    ignore_groups: bool,
    train: list[str] | None,
    test: list[str] | None,
    as_json: bool,
    report: str | None,
    depth: int,
    job: Job,
    **choices: Any,
) -> None:
    _refuse_together("model", "preset", "settings", "encoder", "train", "test", *_FOLD_OPTIONS)
    _refuse_together("train", "split", *_FOLD_OPTIONS)
    if bool(train) != bool(test):
        raise click.UsageError("--train and --test go together, as in --train train --test test")
    with job.start() as (terminal, runner):
        trained, recipe = model and inputs.load_classifier(model), inputs.recipe(**choices)
        found = inputs.dataset(data, depth, terminal)
        if report:
            check_output(report, [data, model, choices["encoder"], *map(source_file, found.clips)])
        if train and test:
            training, testing = found.in_splits(train), found.in_splits(test)
            if set(training) & set(testing):
                raise click.UsageError("--train and --test share a split; name different ones")
            inputs.announce(found.take([*training, *testing]).labels, terminal)
            evaluation = train_and_test(recipe, found, runner, training, testing)
        else:
            chosen = inputs.chosen_splits(found, split or (None if trained else ["all"]))
            inputs.announce(chosen.labels, terminal)
            evaluation = (
                score_model(trained, chosen, runner)
                if trained
                else cross_validate(recipe, chosen, runner, folds or 5, repeats or 1, ignore_groups)
            )
    sides = {"splits": split, "training splits": train, "test splits": test}
    named = "".join(f"; {side}: {', '.join(names)}" for side, names in sides.items() if names)
    evaluation = replace(evaluation, protocol=evaluation.protocol + named)
    print(json.dumps(evaluation.to_json()) if as_json else summary(evaluation), flush=True)
    if report:
        from fastfeat.cli.report import write_report  # Matplotlib is slow to import

        write_report(evaluation, data, report)


def summary(evaluation: Evaluation) -> str:
    """Return an evaluation as text."""
    metrics, encoder = evaluation.metrics, evaluation.model.encoder
    low, high = metrics.interval
    lines = [
        f"Accuracy {metrics.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"balanced {metrics.balanced_accuracy:.1%}",
        f"Preset {encoder.preset}, {evaluation.protocol}, in {evaluation.seconds:.1f} s",
        f"It hears {listening(encoder)}",
    ]
    if len(evaluation.folds) > 1:
        lines.append("Folds: " + " ".join(f"{fold.accuracy:.1%}" for fold in evaluation.folds))
    lines += evaluation.notes
    if evaluation.skipped:
        lines.append(f"Skipped {len(evaluation.skipped)} clips that could not be used")
    return "\n".join(map(printable, [*lines, "", *_class_table(evaluation)]))


def _class_table(evaluation: Evaluation) -> list[str]:
    names, recall = [str(name) for name in evaluation.model.classes], evaluation.metrics.recall
    shown = names if len(names) <= _WIDEST_CONFUSION else []
    rows = [["class", "recall", *(name[:9] for name in shown)]]
    for name, counts in zip(names, evaluation.metrics.confusion, strict=True):
        share = f"{recall[name]:.1%}" if name in recall else "-"
        rows.append([name, share, *map(str, counts[: len(shown)])])
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]


def _refuse_together(name: str, *others: str) -> None:
    context = click.get_current_context()
    flags = {option.name: option.opts[0] for option in context.command.params}
    for other in others:
        if context.params[name] and context.params[other]:
            raise click.UsageError(f"{flags[other]} does not go with {flags[name]}; drop one")
