"""Tables in the docs. Each stands between the comments <!-- NAME --> and <!-- /NAME -->."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "bench" / "results"


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return a table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def rough(value: float) -> str:
    """Return two significant digits: times, and their ratios, vary by a tenth between runs."""
    digits = f"{value:#.2g}"
    return f"{float(digits):,.0f}" if float(digits) >= 10 else digits


def replace_block(name: str, text: str) -> None:
    """Put the text in the place of that name."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    for page in (ROOT / "docs").rglob("*.md"):
        old = page.read_text(encoding="utf-8")
        page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", old), "utf-8")
