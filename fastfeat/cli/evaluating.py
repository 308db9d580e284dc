"""`fastfeat evaluate`."""

from __future__ import annotations

import json
from typing import Any

import click

from fastfeat.cli import inputs
from fastfeat.cli.inspecting import listening
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import printable
from fastfeat.evaluation.protocols import cross_validate, score_model, train_and_test
from fastfeat.evaluation.results import Evaluation
from fastfeat.model.classifier import AudioClassifier
from fastfeat.model.corpus import Corpus, source_file
from fastfeat.model.encoder import AudioEncoder
from fastfeat.parallel.runner import Runner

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
    **recipe: Any,
) -> None:
    _refuse_together("model", "preset", "settings", "encoder", "train", "test", *_FOLD_OPTIONS)
    _refuse_together("train", "split", *_FOLD_OPTIONS)
    if bool(train) != bool(test):
        raise click.UsageError("--train and --test go together, as in --train train --test test")
    with job.start() as (terminal, running):
        if model:
            trained = inputs.load_classifier(model)
        else:
            classifier = untrained(**recipe, **running)
        found = inputs.dataset(data, depth, terminal)
        if report:
            check_output(report, [data, model, recipe["encoder"], *map(source_file, found.clips)])
        if model:
            chosen = inputs.chosen_splits(found, split)
            inputs.announce(chosen.labels, terminal)
            evaluation = score_model(trained, list(chosen.clips), chosen.labels, Runner(**running))
        elif train and test:
            training, testing = found.select(train), found.select(test)
            if set(training.splits) & set(testing.splits):
                raise click.UsageError("--train and --test share a split; name different ones")
            inputs.announce([*training.labels, *testing.labels], terminal)
            evaluation = train_and_test(
                classifier, Corpus.of(training, testing), len(training.clips)
            )
        else:
            chosen = found.select(split or ["all"])
            inputs.announce(chosen.labels, terminal)
            evaluation = cross_validate(
                classifier, Corpus.of(chosen), folds or 5, repeats or 1, ignore_groups
            )
    sides = {"splits": split, "training splits": train, "test splits": test}
    named = "".join(f"; {side}: {', '.join(names)}" for side, names in sides.items() if names)
    evaluation.protocol += named
    print(json.dumps(evaluation.to_json()) if as_json else summary(evaluation), flush=True)
    if report:
        from fastfeat.cli.report import write_report  # Matplotlib is slow to import

        write_report(evaluation, data, report)


def untrained(
    preset: str | None, settings: dict[str, Any], seed: int, encoder: str | None, **running: Any
) -> AudioClassifier:
    """Return the untrained classifier that the options describe, with its settings checked."""
    shared = AudioEncoder.around(inputs.load_encoder(encoder)) if encoder else None
    model = AudioClassifier(
        preset or "default", settings=settings, encoder=shared, random_state=seed, **running
    )
    model.plan()
    return model


def summary(evaluation: Evaluation) -> str:
    """Return an evaluation as text."""
    low, high = evaluation.interval
    lines = [
        f"Accuracy {evaluation.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"balanced {evaluation.balanced_accuracy:.1%}",
        f"Preset {evaluation.preset}, {evaluation.protocol}, in {evaluation.seconds:.1f} s",
        f"It hears {listening(evaluation.pipeline.listener)}",
    ]
    if len(evaluation.folds) > 1:
        lines.append("Folds: " + " ".join(f"{fold.accuracy:.1%}" for fold in evaluation.folds))
    lines += evaluation.remarks()
    if evaluation.skipped:
        lines.append(f"Skipped {len(evaluation.skipped)} clips that could not be used")
    return "\n".join(map(printable, [*lines, "", *_class_table(evaluation)]))


def _class_table(evaluation: Evaluation) -> list[str]:
    names, recall = [str(name) for name in evaluation.classes], evaluation.recall
    shown = names if len(names) <= _WIDEST_CONFUSION else []
    rows = [["class", "recall", *(name[:9] for name in shown)]]
    for name, counts in zip(names, evaluation.confusion, strict=True):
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
