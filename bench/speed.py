"""Run the speed suites and print how each contender compares with the fastest peer.

    python -m bench.speed [pytest options, such as -k paper]

A benchmark sets `benchmark.group` to its workload and `benchmark.extra_info["contender"]` to a
name. Names that start with "fastfeat" are ours, and those that start with "limit" are bounds set
by the hardware. All others are peers.
"""

from __future__ import annotations

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

from fastfeat.kernels.dispatch import kernel_set
from fastfeat.kernels.threads import thread_count


def table(report: dict[str, Any]) -> str:
    """Format a pytest-benchmark report as Markdown, from each contender's best round."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for run in report["benchmarks"]:
        groups[run["group"]][run["extra_info"]["contender"]] = run["stats"]["min"]
    rows = [("Workload", "Contender", "ms", "Speed / fastest peer")]
    for group, times in groups.items():
        peers = [time for name, time in times.items() if not name.startswith(("fastfeat", "limit"))]
        for place, name in enumerate(sorted(times, key=times.__getitem__)):
            ratio = f"{min(peers) / times[name]:.2f}" if peers else ""
            milliseconds = f"{float(f'{1000 * times[name]:.3g}'):g}"
            rows.append(("" if place else group, name, milliseconds, ratio))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["| {:<{}} | {:<{}} | {:>{}} | {:>{}} |".format(*_paired(row, widths)) for row in rows]
    lines.insert(1, "|" + "|".join("-" * (width + 2) for width in widths) + "|")
    cpu = report["machine_info"]["cpu"]
    name = f"{cpu.get('brand_raw')} (family {cpu.get('family')}, model {cpu.get('model')})"
    return "\n".join([f"{name}, {thread_count()} threads, {kernel_set()} kernels", "", *lines])


def _paired(row: tuple[str, ...], widths: list[int]) -> list[str | int]:
    return [part for pair in zip(row, widths, strict=True) for part in pair]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={report}", *sys.argv[1:]]
        status = pytest.main([str(Path(__file__).parent), *options])
        if report.exists() and report.stat().st_size:
            print(table(json.loads(report.read_text())))
    return status


if __name__ == "__main__":
    sys.exit(main())
