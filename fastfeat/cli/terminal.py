"""Standard error: progress, notes and warnings. Users' text is never markup or a control code."""

from __future__ import annotations

import sys
import threading
import time
import warnings
from typing import Any, Self

_SILENCE_SECONDS = 15


def printable(text: object) -> str:
    """Return `text` on one line, with control codes and undecodable bytes spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


class Terminal:
    """Shows progress and warnings for the length of a `with` block.

    Progress is bars on a terminal and elsewhere a line for each stage and now and then within
    it. `quiet` leaves only the warnings.
    """

    def __init__(self, quiet: bool, bars: bool = True, stages: bool = True) -> None:
        self._quiet = quiet
        self._names_stages = stages and not quiet
        self._bars = _progress_bars() if bars and not quiet and sys.stderr.isatty() else None
        self._tasks: dict[str, Any] = {}
        self._said: set[str] = set()
        self._last_line = time.monotonic()
        self._lock = threading.RLock()  # networks report epochs from their own threads
        self._warnings = warnings.catch_warnings()

    def __enter__(self) -> Self:
        self._warnings.__enter__()
        warnings.showwarning = lambda message, *_, **__: self.once(f"warning: {message}")
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._bars:
            self._bars.stop()
        self._warnings.__exit__(*exception)

    def note(self, line: str) -> None:
        """Say something that `quiet` may hide."""
        if not self._quiet:
            self.once(line)

    def once(self, line: str) -> None:
        """Say a line unless it has been said, as several passes meet the same file."""
        with self._lock:
            if line not in self._said:
                self._said.add(line)
                self._last_line = time.monotonic()
                print(printable(line), file=sys.stderr, flush=True)

    def progress(self, title: str, done: int, total: int) -> None:
        """Move the bar of a stage."""
        if not self._bars:
            if self._names_stages:
                self.once(f"{title}...")
                if 0 < done < total and time.monotonic() > self._last_line + _SILENCE_SECONDS:
                    self.once(f"{title}: {done:,} of {total:,}")
            return
        with self._lock:
            if title not in self._tasks:
                self._tasks[title] = self._bars.add_task(title)
            elif not done:
                self._bars.reset(self._tasks[title])
            self._bars.update(self._tasks[title], completed=done, total=total, visible=done < total)


def _progress_bars() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description:<23}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


def amount(count: int, noun: str) -> str:
    """Return words such as "1 clip" or "2,000 clips"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
