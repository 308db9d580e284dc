"""Run the speed suites and print how each contender compares with the fastest peer.

    python -m bench.speed [--publish] [pytest options, such as -k paper]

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

import click
import pytest

from bench.pages import RESULTS, markdown, replace_block
from bench.provenance import provenance
from fastfeat.kernels.dispatch import kernel_set
from fastfeat.parallel.threads import thread_count

Times = dict[str, float]  # each contender's best round, in seconds
Suites = dict[str, dict[str, Times]]  # by suite, then workload


def _ms(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.3g}'):,g}"


def _fastest_peer(times: Times, without: str | None = None) -> str | None:
    peers = [name for name in times if not name.startswith(("fastfeat", "limit"))]
    peers = [name for name in peers if not (without and without in name)]
    return min(peers, key=times.__getitem__, default=None)


def _every_contender(workloads: dict[str, Times]) -> str:
    rows = []
    for workload, times in workloads.items():
        peer = _fastest_peer(times)
        for place, (name, seconds) in enumerate(sorted(times.items(), key=lambda item: item[1])):
            ratio = f"{times[peer] / seconds:.2f}" if peer else ""
            rows.append(["" if place else workload, name, _ms(seconds), ratio])
    return markdown(["Workload", "Contender", "ms", "Speed / fastest peer"], rows)


def _against_the_fastest(workloads: dict[str, Times]) -> str:
    rows = [
        [
            workload + name.removeprefix("fastfeat").replace(" ", ", ", 1),
            _ms(seconds),
            peer,
            _ms(times[peer]),
            f"{times[peer] / seconds:.2f}",
        ]
        for workload, times in workloads.items()
        if (peer := _fastest_peer(times))
        for name, seconds in times.items()
        if name.startswith("fastfeat") and "thread" not in name
    ]
    return markdown(["Workload", "fastfeat (ms)", "Fastest peer", "Peer (ms)", "Ratio"], rows)


def _encoder_limits(workloads: dict[str, Times]) -> str:
    paper = workloads["encode paper"]
    (_, short), (long_name, long) = workloads["encode 512x323, longer"].items()
    exact, peer = paper["fastfeat float32"], _fastest_peer(paper, without="bfloat16")
    rows = [
        [f"`float32` against the fastest float32 peer, {peer}", f"{paper[peer] / exact:.2f}"],
        [
            "`float32` against the multiply-add peak",
            f"{paper['limit: float32 multiply-add peak'] / exact:.2f}",
        ],
        *(
            [
                f"`{p}` on two threads against one",
                f"{paper[f'fastfeat {p}, 1 thread'] / paper[f'fastfeat {p}']:.2f}",
            ]
            for p in ("int8", "float32")
        ),
        [
            f"Time for ten times the length ({long_name.rpartition(', ')[2]})",
            f"{10 * long / short:.2f}",
        ],
    ]
    return markdown(["Measure", "Ratio"], rows)


def _publish(new: Suites) -> None:
    log = RESULTS / "speed.json"
    suites: Suites = json.loads(log.read_text()) if log.exists() else {}
    for suite, workloads in new.items():  # whole workloads, so that each ratio is from one run
        suites.setdefault(suite, {}).update(workloads)
        suites.setdefault("provenance", {}).update(dict.fromkeys(workloads, provenance()))
        replace_block(suite, _against_the_fastest(suites[suite]))
    log.write_text(f"{json.dumps(suites, indent=1)}\n")
    if "test_encoder" in new:
        replace_block("encoder-limits", _encoder_limits(suites["test_encoder"]))


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--publish", is_flag=True, help="Update bench/results and docs/.")
@click.argument("selection", nargs=-1)
def main(publish: bool, selection: list[str]) -> None:
    """Run nothing beside it."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        options = ["-q", "--benchmark-quiet", f"--benchmark-json={file}", *selection]
        status = pytest.main([str(Path(__file__).parent), *options])
        if not (file.exists() and file.stat().st_size):
            sys.exit(status)
        report = json.loads(file.read_text())
    suites: Suites = defaultdict(lambda: defaultdict(dict))
    for run in report["benchmarks"]:
        times = suites[Path(run["fullname"].partition("::")[0]).stem][run["group"]]
        times[run["extra_info"]["contender"]] = round(run["stats"]["min"], 7)
    print(f"{provenance()['cpu']}, {thread_count()} threads, {kernel_set()} kernels")
    for workloads in suites.values():
        print(f"\n{_every_contender(workloads)}")
    if publish and not status:
        _publish(suites)
    sys.exit(status)


if __name__ == "__main__":
    main()
