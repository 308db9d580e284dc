"""What a result was measured with, and whether that code has changed since.

Each benchmark names the paths that its results depend on, so other changes leave them current.
"""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from functools import cache
from typing import Any

import click

from bench.pages import ROOT

Code = tuple[str, ...]  # paths in the checkout


def packages(*names: str) -> Code:
    """Return these parts of fastfeat, with the kernels and the threads that all of them run on."""
    parts = ("kernels", "parallel/threads.py", *names)
    return ("csrc", "setup.py", *(f"fastfeat/{part}" for part in parts))


def without(code: Code, *names: str) -> Code:
    """Return the code less these parts of fastfeat."""
    return (*code, *(f":!fastfeat/{name}" for name in names))


COMMANDS = without((*packages(), "fastfeat"), "__init__.py", "patches/minibatch.py")
LIBRARY = without(COMMANDS, "cli")
DETECTORS = without(LIBRARY, "cnn", "search", "evaluation/checking")
_ONLY_FOR_EVENTS = "model/events", "model/windows.py", "audio/running_views.py", "linear/hinge.py"
ALL_MODELS = without(LIBRARY, "search", "evaluation/checking", *_ONLY_FOR_EVENTS)
PATCH_MODELS = without(ALL_MODELS, "cnn")


@cache
def provenance(code: Code = ("bench/*.py", "csrc", "fastfeat")) -> dict[str, str]:
    """Return the commit, marked if the code differs from it, and the CPU."""
    commit = _git("rev-parse", "--short", "HEAD").stdout.strip() or "unknown"
    return {"commit": f"{commit}-dirty" if _is_dirty(code) else commit, "cpu": _cpu()}


def is_current(row: Mapping[str, Any], code: Code) -> bool:
    """Tell whether a row names a commit at which the code was as it is now."""
    return "commit" in row and _is_unchanged_since(row["commit"], code)


def require_committed(code: Code) -> None:
    """Refuse to publish, before any work is done, what no commit would reproduce."""
    if _is_dirty(code) or not _is_unchanged_since("HEAD", code):
        raise click.ClickException("--publish needs the code that it measures to be committed")


@cache
def _is_unchanged_since(commit: str, code: Code) -> bool:
    return not _git("diff", "--quiet", commit, "--", *code).returncode  # also an unknown commit


def _is_dirty(code: Code) -> bool:
    return bool(_git("status", "--porcelain", "--", *code).stdout)


@cache
def _cpu() -> str:
    from cpuinfo import get_cpu_info  # only the extra `bench` has it

    cpu = get_cpu_info()
    return f"{cpu.get('brand_raw')} (family {cpu.get('family')}, model {cpu.get('model')})"


def _git(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
