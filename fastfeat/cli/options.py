"""The options that commands share, and the job that they describe."""

from __future__ import annotations

import ast
import json
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastfeat.cli.terminal import Terminal
from fastfeat.errors import FastfeatError
from fastfeat.model.presets import PRESETS

if TYPE_CHECKING:
    from fastfeat.parallel.runner import Runner

_CONNECT_SECONDS = 10


def parse_value(text: str) -> Any:
    """Read a setting as people type it: 800, 0.95, 16x16, 4,1, mean,std, none or JSON."""
    text = text.strip()
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    if re.fullmatch(r"\d+[x\N{MULTIPLICATION SIGN}]\d+", text):
        return [int(side) for side in re.findall(r"\d+", text)]
    if "," in text:
        return [parse_value(part) for part in text.strip("()[]").split(",") if part.strip()]
    return {"none": None, "true": True, "false": False}.get(text.lower(), text)


def _settings(context: click.Context, option: click.Parameter, pairs: Sequence[str]) -> Any:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE, as in n_atoms=800")
    return {name.strip(): parse_value(value) for name, value in (p.split("=", 1) for p in pairs)}


def _names(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    return None if text is None else [name.strip() for name in text.split(",")]


def splits(*names: str, help: str) -> Any:
    """Return an option that takes split names with commas between them."""
    return click.option(*names, metavar="NAMES", callback=_names, help=help)


def together(*options: Any) -> Callable[[Any], Any]:
    """Return one decorator that adds the options in this order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


preset = click.option(
    "--preset", type=click.Choice(list(PRESETS)), help="The recipe.  [default: default]"
)
settings = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_settings,
    help="Override a setting; `fastfeat inspect --preset P` lists them.",
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Seed of all random choices."
)
recipe = together(preset, settings, seed)
encoder = click.option("--encoder", metavar="FILE", help="Use an encoder from `fastfeat learn`.")
depth = click.option(
    "--depth",
    type=click.IntRange(1, 16),
    default=1,
    help="Folder levels in a label: 2 gives Electronic/House.",
)
reading = together(
    click.option(
        "--task",
        type=click.Choice(["classes", "tags", "events"]),
        help="One label a clip, any number, or events.  [default: as the data suggest]",
    ),
    click.option("--columns", metavar="path=A,label=B", help="Which heading holds what."),
    click.option("--audio", metavar="DIR", help="Where a manifest's files are."),
    depth,
)
noise = click.option(
    "--noise", metavar="PATH", multiple=True, help="Recordings of your site's noise, to train with."
)
report = together(
    click.option("--report", metavar="FILE.html", help="Also write a page that plays the faults."),
    click.option("--embed-audio", is_flag=True, help="Put excerpts of the audio in that page."),
)
jobs = click.option("--jobs", "-j", type=click.IntRange(1, 1024), help="Cores.  [default: all]")
quiet = click.option("--quiet", "-q", is_flag=True, help="Show warnings and errors only.")
running = together(
    jobs,
    quiet,
    click.option("--strict", is_flag=True, help="Stop at the first bad file."),
    click.option("--cache", metavar="DIR", help="Keep finished work here, and resume from it."),
    click.option("--scheduler", metavar="ADDRESS", help="Spread the files over a Dask cluster."),
)


def output(metavar: str) -> Any:
    """Return the required option that names the file to write."""
    return click.option("--output", "-o", metavar=metavar, required=True, help="The file to write.")


@dataclass(frozen=True)
class Job:
    """The values of the `running` options."""

    jobs: int | None = None
    quiet: bool = False
    strict: bool = False
    cache: str | None = None
    scheduler: str | None = None

    @contextmanager
    def start(self, **display: bool) -> Iterator[tuple[Terminal, Runner]]:
        """Yield the terminal, and the runner that these options describe."""
        from fastfeat.parallel.runner import Runner  # loads NumPy, which --help does without

        with ExitStack() as stack:
            terminal = stack.enter_context(Terminal(self.quiet, **display))
            if self.scheduler:
                stack.enter_context(_cluster(self.scheduler))
            on_error = "strict" if self.strict else "skip"
            yield terminal, Runner(self.jobs, on_error, self.cache, terminal.progress)


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError as error:
        raise FastfeatError("--scheduler needs Dask; install fastfeat's extra, [dask]") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise FastfeatError(
            f"{address}: no Dask scheduler answers there; start one with `dask scheduler`"
        ) from error
    with client, parallel_config(backend="dask", wait_for_workers_timeout=0):
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError as error:
            raise FastfeatError(
                f"{address}: the scheduler has no workers; start one with `dask worker {address}`"
            ) from error
        yield


def check_output(path: str, inputs: Sequence[Any]) -> None:
    """Raise now, not after the work, if `path` cannot be written or holds data."""
    from fastfeat.data.folders import AUDIO_SUFFIXES  # loads NumPy, which --help does without

    target = Path(path)
    if target.is_dir() or path.endswith(("/", "\\")):
        raise FastfeatError(f"{path}: is a folder; name a file to write")
    if target.exists():
        for source in filter(None, inputs):
            with suppress(OSError, ValueError):
                if target.samefile(source):
                    raise click.UsageError(f"{path} is also an input; write to another file")
        if not target.is_file():
            return
        if path.lower().endswith((*AUDIO_SUFFIXES, ".csv")):  # as after -o *.wav
            raise click.UsageError(f"{path} looks like audio or a manifest; write to another file")
    # Not with tempfile, which on Windows tries an unwritable folder two billion times.
    probe = target.resolve().with_name(f".fastfeat-{secrets.token_hex(6)}.tmp")
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise FastfeatError(f"{path}: cannot write in its folder ({error.strerror})") from error
