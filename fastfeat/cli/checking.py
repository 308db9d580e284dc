"""`fastfeat check`."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any

import click

from fastfeat.audio.reading import clip_name
from fastfeat.cli import inputs
from fastfeat.cli.options import Job, check_output
from fastfeat.cli.terminal import Terminal, amount, printable
from fastfeat.data.dataset import Dataset, source_file
from fastfeat.data.folders import SPLIT_NAMES, find_audio, split_of
from fastfeat.errors import DataError
from fastfeat.evaluation.checking.findings import KINDS, Check, label_sets
from fastfeat.evaluation.checking.run import check_data

_MOST_FINDINGS, _MOST_PATHS = 20, 4  # that the terminal shows of a kind, and of a finding


def check(
    data: str,
    as_json: bool,
    report: str | None,
    embed_audio: bool,
    seed: int,
    job: Job,
    **choices: Any,
) -> None:
    if embed_audio and not report:
        raise click.UsageError("--embed-audio goes with --report")
    with job.start() as (terminal, runner):
        found = _clips(data, choices, terminal)
        if report:
            check_output(report, [data, *map(source_file, found.clips)])
        names = {name for own in label_sets(found) for name in own}
        what = f"for the task {found.task}; labels: {len(names):,}" if names else "with no labels"
        terminal.note(f"Found {amount(len(found), 'clip')} {what}")
        result = check_data(found, runner, seed)
    if report:  # first, since a reader such as `head` may end the printing
        from fastfeat.cli.report import write_check_report  # Matplotlib is slow to import

        write_check_report(result, data, report, embed_audio)
    print(json.dumps(result.to_json()) if as_json else _summary(result), flush=True)


def _clips(path: str, choices: dict[str, Any], terminal: Terminal) -> Dataset:
    """Read DATA as `train` does. In a folder, audio that has no class is taken without one."""
    files = list(find_audio(path)) if os.path.isdir(path) else []  # noqa: PTH112
    wants_labels = any(choices[name] for name in ("task", "columns", "audio"))
    try:
        found = inputs.dataset(path, choices, terminal)
    except DataError as error:
        if wants_labels or not files:
            raise
        if "no class folders in it" not in str(error) or "give a manifest" in str(error):
            terminal.once(f"warning: labels are not checked, because of this: {error}")
        found = Dataset.of([])
    if found.task != "classes":
        return found
    if SPLIT_NAMES.issuperset(label.lower() for label in found.labels):
        found = Dataset.of([])
    known = set(map(source_file, found.clips)) if files else set()
    if not (loose := [file for file in files if source_file(file) not in known]):
        return found
    if found:
        terminal.note(f"The {len(loose):,} files with no label are checked all the same")
    blank = [""] * len(loose)
    return replace(
        found,
        clips=[*found.clips, *loose],
        labels=found.labels + blank,
        groups=found.groups + [None] * len(loose),
        splits=found.splits + [split_of(file, path) for file in loose],
        folds=found.folds + blank,
    )


def _summary(result: Check) -> str:
    lines = []
    for kind in KINDS:
        findings = result.of_kind(kind)
        for finding in findings[:_MOST_FINDINGS]:
            lines.append(f"{kind}: {finding.message}")
            lines += [f"  {clip_name(result.data.clips[x])}" for x in finding.rows[:_MOST_PATHS]]
            if finding.rows[_MOST_PATHS:]:
                lines.append(f"  and {len(finding.rows) - _MOST_PATHS:,} more")
        if findings[_MOST_FINDINGS:]:
            lines.append(f"{kind}: {len(findings) - _MOST_FINDINGS:,} more, which --json lists")
        lines += [""] if findings else []
    counts = ", ".join(f"{kind} {n:,}" for kind in KINDS if (n := len(result.of_kind(kind))))
    skipped = f" ({len(result.skipped):,} skipped)" if result.skipped else ""
    checked = f"Checked {amount(len(result.data), 'clip')}{skipped} in {result.seconds:.1f} s"
    return "\n".join(map(printable, [*lines, f"{checked}. Findings: {counts or 'none'}"]))
