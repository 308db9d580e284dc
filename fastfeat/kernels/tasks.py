"""Cutting the encoding of equal-sized samples into tasks.

The cuts depend on shapes alone, never on the number of threads, so the sums do not either.
A *span* is the range of columns of one column of the grid in one window; spans are numbered
window by window.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

# In multiply-adds: about 1 ms and 5 ms in int8. Python's share of the first is a few per cent.
SHORT_TASK = 2**29
LONG_TASK = 2**31
TASK_BYTES = 2**21


class Layout(NamedTuple):
    """How the positions of a sample are pooled."""

    rows: int
    window: int
    hop: int
    windows: int
    grid_rows: int
    grid_columns: int

    def span(self, window: int, column: int) -> int:
        """Return the span of a window that holds a column."""
        cell = (column - window * self.hop) * self.grid_columns // self.window
        return window * self.grid_columns + cell

    def first_span(self, column: int) -> int:
        """Return the first span that holds a column."""
        return self.span(max(0, (column - self.window) // self.hop + 1), column)

    def last_span(self, column: int) -> int:
        """Return the last span that holds a column."""
        return self.span(min(column // self.hop, self.windows - 1), column)


class Strip(NamedTuple):
    """A range of columns of positions, and the spans that it adds to."""

    start: int
    stop: int
    first_span: int
    n_spans: int
    n_finished: int  # the leading spans, which no later strip adds to


@lru_cache(maxsize=256)
def cut_strips(layout: Layout, column_cost: int, column_bytes: int, span_bytes: int) -> list[Strip]:
    """Cut the columns that some window covers into strips of bounded time and memory."""
    end = (layout.windows - 1) * layout.hop + layout.window
    cost = min(max(end * column_cost // 16, SHORT_TASK), LONG_TASK)
    spans_per_column = layout.grid_columns / min(layout.hop, layout.window)
    most = min(cost // column_cost, TASK_BYTES // (column_bytes + span_bytes * spans_per_column))
    length, step = (layout.window, layout.hop) if layout.hop > layout.window else (end, end)
    count = -(-length // max(1, int(most)))
    bounds = [
        (start + length * i // count, start + length * (i + 1) // count)
        for start in range(0, end, step)
        for i in range(count)
    ]
    firsts = [layout.first_span(start) for start, _ in bounds]
    firsts.append(layout.windows * layout.grid_columns)
    return [
        Strip(start, stop, first, layout.last_span(stop - 1) + 1 - first, following - first)
        for (start, stop), first, following in zip(bounds, firsts, firsts[1:], strict=False)
    ]
