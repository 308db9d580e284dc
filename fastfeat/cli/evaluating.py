"""`fastfeat evaluate`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import click

from fastfeat.cli import inputs
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.summaries import summary
from fastfeat.data.dataset import source_file
from fastfeat.data.folds import given_folds
from fastfeat.evaluation.protocols import cross_validate, score_model, score_splits

_FOLD_OPTIONS = ("folds", "repeats", "ignore_groups")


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
    embed_audio: bool,
    job: Job,
    **choices: Any,
) -> None:
    _refuse_together("model", "preset", "settings", "encoder", "noise", "task")
    _refuse_together("model", "train", "test", *_FOLD_OPTIONS)
    _refuse_together("train", "split", *_FOLD_OPTIONS)
    if bool(train) != bool(test):
        raise click.UsageError("--train and --test go together, as in --train train --test test")
    if embed_audio and not report:
        raise click.UsageError("--embed-audio goes with --report")
    with job.start() as (terminal, runner):
        trained = inputs.load_labeller(model) if model else None
        choices["task"] = trained.task if trained else choices["task"]
        found = inputs.dataset(data, choices, terminal)
        recipe = inputs.recipe(**choices, task=found.task)
        if report:
            check_output(report, [data, model, choices["encoder"], *map(source_file, found.clips)])
        if train and test:
            training, testing = found.in_splits(train), found.in_splits(test)
            if set(training) & set(testing):
                raise click.UsageError("--train and --test share a split; name different ones")
            inputs.announce(found.take([*training, *testing]), terminal)
            evaluation = score_splits(recipe, found, runner, [(training, testing)])
        else:
            chosen = inputs.chosen_splits(found, split or (None if trained else ["all"]))
            inputs.announce(chosen, terminal)
            has_folds = all(chosen.folds) and len(set(chosen.folds)) > 1
            if trained:
                evaluation = score_model(trained, chosen, runner)
            elif has_folds and not (folds or repeats or ignore_groups):
                evaluation = score_splits(recipe, chosen, runner, given_folds(chosen.folds))
            else:
                drawing = folds or 5, repeats or 1, ignore_groups
                evaluation = cross_validate(recipe, chosen, runner, *drawing)
    sides = {"splits": split, "training splits": train, "test splits": test}
    named = "".join(f"; {side}: {', '.join(names)}" for side, names in sides.items() if names)
    evaluation = replace(evaluation, protocol=evaluation.protocol + named)
    if report:
        from fastfeat.cli.report import write_report  # Matplotlib is slow to import

        write_report(evaluation, data, report, embed_audio)
    print(json.dumps(evaluation.to_json()) if as_json else summary(evaluation), flush=True)


def _refuse_together(name: str, *others: str) -> None:
    context = click.get_current_context()
    flags = {option.name: option.opts[0] for option in context.command.params}
    for other in others:
        if context.params[name] and context.params[other]:
            raise click.UsageError(f"{flags[other]} does not go with {flags[name]}; drop one")
