"""The commands and their options. Each imports its work when it runs, so --help is instant."""

from __future__ import annotations

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from fastfeat import __version__
from fastfeat.cli import options
from fastfeat.cli.terminal import printable
from fastfeat.errors import FastfeatError, SettingError

_INTERRUPTED = 130


def _run(module: str, arguments: dict[str, Any]) -> None:
    fields = arguments.keys() & options.Job.__dataclass_fields__.keys()
    if fields:
        arguments["job"] = options.Job(**{name: arguments.pop(name) for name in fields})
    name = click.get_current_context().command.name
    sys.exit(getattr(import_module(f"fastfeat.cli.{module}"), str(name))(**arguments) or 0)


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)  # in the order that a newcomer needs them

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta["arguments"] = list(args)  # so that an error can show the command to run
        return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # pipes on Windows have an older code page
                stream.reconfigure(encoding="utf-8", errors="surrogateescape")
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # Click ends quietly when a reader such as `head` has had enough
        except (FastfeatError, OSError, MemoryError) as error:
            print(f"Error: {printable(_one_line(error))}", file=sys.stderr)
            sys.exit(2 if isinstance(error, SettingError) else 1)
        except KeyboardInterrupt:
            print("Interrupted", file=sys.stderr, flush=True)
            sys.stdout.flush()
            os._exit(_INTERRUPTED)  # a plain exit would wait for every thread's kernel


def _one_line(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; lower n_atoms or max_training_seconds, or use fewer clips"
    if isinstance(error, OSError) and error.filename and error.errno:
        return f"{error.filename}: {os.strerror(error.errno).lower()}"
    return str(error)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fastfeat")
def main() -> None:
    """Turn a folder of labelled audio into a classifier. Start with `fastfeat demo`."""


@main.command()
@options.together(options.recipe, options.jobs, options.quiet)
def demo(**arguments: Any) -> None:
    """Run the whole job on music that it synthesises."""
    _run("demo", arguments)


@main.command()
@click.argument("data", metavar="DATA...", nargs=-1, required=True)
@options.output("MODEL")
@options.splits("--split", help="The manifest's splits to train on, as in train,valid; or all.")
@options.together(options.reading, options.encoder, options.noise, options.recipe, options.running)
def train(**arguments: Any) -> None:
    """Train a classifier, a tagger or a detector.

    DATA is a folder with one subfolder a class, Raven or Audacity annotations, or a CSV manifest
    with the columns path and label, and optionally group, split, start and end.
    """
    _run("training", arguments)


@main.command()
@click.argument("model")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--format", "layout", type=click.Choice(["table", "csv", "jsonl"]), default="table")
@click.option("--top", type=click.IntRange(1), default=1, help="Show this many labels a clip.")
@click.option(
    "--min-probability",
    type=float,
    help="Leave labels below this probability empty. For tags it replaces the thresholds.",
)
@click.option("--always-label", is_flag=True, help="Label unfamiliar audio too.")
@click.option("--timeline", is_flag=True, help="Label each stretch of a long recording.")
@click.option("--segment", type=float, help="Seconds in a stretch.  [default: the model's]")
@click.option("--hop", type=float, help="Seconds from one stretch's start to the next.")
@options.running
def predict(**arguments: Any) -> None:
    """Label files, and all the audio within folders."""
    _run("predicting", arguments)


@main.command()
@click.argument("model")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "csv", "jsonl", "raven", "audacity"]),
    default="table",
)
@click.option("--output", "-o", metavar="DIR", help="Write a file for each recording here.")
@click.option("--min-probability", type=float, help="Use this in place of the labels' thresholds.")
@options.splits("--labels", help="Give only the events with these labels, as in wren,owl.")
@click.option(
    "--clips", metavar="DIR", help="Also write each event's audio, in its label's folder."
)
@click.option("--rate", type=int, metavar="HZ", help="Standard input is 16-bit mono PCM, not WAV.")
@options.running
def detect(**arguments: Any) -> None:
    """Find events in recordings. A PATH of - is live audio on standard input."""
    _run("detecting", arguments)


@main.command()
@click.argument("data")
@click.option("--model", metavar="MODEL", help="Score this trained model instead of a recipe.")
@options.splits("--split", help="The manifest's splits to use, as in train,valid.")
@click.option("--folds", type=click.IntRange(2), help="Stratified folds.  [default: 5]")
@click.option("--repeats", type=click.IntRange(1, 1000), help="Draw the folds this many times.")
@click.option("--ignore-groups", is_flag=True, help="Let a group fall on both sides of a fold.")
@options.splits("--train", help="With --test: one fixed split instead of folds.")
@options.splits("--test", help="The splits to score.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.report
@options.together(options.reading, options.encoder, options.noise, options.recipe, options.running)
def evaluate(**arguments: Any) -> None:
    """Measure accuracy on held-out clips. DATA is as for train."""
    _run("evaluating", arguments)


@main.command()
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.together(options.report, options.reading, options.seed, options.running)
def check(**arguments: Any) -> None:
    """Find copies, likely wrong labels and other faults. DATA is as for train, or any folder."""
    _run("checking", arguments)


@main.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.together(options.output("LIBRARY"), options.encoder, options.seed, options.running)
def index(**arguments: Any) -> None:
    """Make a library to search, or bring one up to date."""
    _run("searching", arguments)


@main.command()
@click.argument("library")
@click.argument("queries", metavar="QUERY...", nargs=-1, required=True)
@click.option("--top", type=click.IntRange(1), default=10, help="Show this many files a query.")
@click.option("--start", type=float, help="Use the query from this second on.")
@click.option("--end", type=float, help="Use the query up to this second.")
@click.option("--format", "layout", type=click.Choice(["table", "csv", "jsonl"]), default="table")
@options.running
def similar(**arguments: Any) -> None:
    """List the files of a library that sound most like each query."""
    _run("searching", arguments)


@main.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.together(options.output("FILE"), options.recipe, options.running)
def learn(**arguments: Any) -> None:
    """Learn an encoder from unlabelled audio."""
    _run("training", arguments)


@main.command()
@click.argument("file")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--window", type=float, metavar="S", help="Give a row for each window, not each clip."
)
@click.option(
    "--hop", type=float, metavar="S", help="From one window to the next.  [default: half]"
)
@click.option("--components", type=int, metavar="N", help="Give short vectors, as `index` does.")
@options.together(options.output("OUT.npz"), options.running)
def embed(**arguments: Any) -> None:
    """Write each clip's features. FILE is an encoder, a model or a library."""
    _run("embedding", arguments)


@main.command()
@click.argument("file", required=False)
@options.together(options.preset, options.settings)
@click.option("--plot", metavar="OUT.png", help="Draw the atoms, or a network's learning curve.")
def inspect(**arguments: Any) -> None:
    """Show the settings of a model file or a preset."""
    _run("inspecting", arguments)


@main.command()
def info() -> None:
    """Show the version, the instruction set and the threads."""
    _run("inspecting", {})
