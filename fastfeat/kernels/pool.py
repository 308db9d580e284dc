"""The threads on which the short tasks of a kernel run."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Return the idle threads of a process: a forked child has none of its parent's."""
    return ThreadPoolExecutor(1024, "fastfeat")


def run_in_threads(
    function: Callable[[Item], object], items: Sequence[Item], n_threads: int
) -> None:
    """Call `function` on every item, starting them in order.

    For short tasks: the caller works too, and its helpers outlive the call.
    """
    waiting = deque(items)

    def work() -> None:
        try:
            while True:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                function(item)
        finally:
            waiting.clear()  # an error or Ctrl-C stops the other threads too

    helpers = [_helpers(os.getpid()).submit(work) for _ in range(min(n_threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
