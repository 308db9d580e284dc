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

from bench.pages import RESULTS, markdown, replace_block, rough
from bench.provenance import is_current, packages, provenance, require_committed
from fastfeat.kernels.dispatch import kernel_set
from fastfeat.parallel.threads import thread_count

Times = dict[str, float]  # each contender's best round, in seconds
Suites = dict[str, dict[str, Times]]  # by suite, then workload

_DEPENDS_ON = {
    "test_cnn": packages("cnn"),
    "test_encoder": (*packages("patches"), "bench/encoder_peers.py"),
    "test_front_ends": packages("audio"),
    "test_kmeans": packages("patches"),
    "test_svm": packages("linear/svm*"),
}
CODE = {x: (*code, f"bench/{x}.py", "bench/conftest.py") for x, code in _DEPENDS_ON.items()}


def _ms(seconds: float) -> str:
    return rough(1000 * seconds)


def _fastest_peer(times: Times, without: str | None = None) -> str | None:
    peers = [name for name in times if not name.startswith(("fastfeat", "limit"))]
    peers = [name for name in peers if not (without and without in name)]
    return min(peers, key=times.__getitem__, default=None)


def _every_contender(workloads: dict[str, Times]) -> str:
    rows = []
    for workload, times in workloads.items():
        peer = _fastest_peer(times)
        for place, (name, seconds) in enumerate(sorted(times.items(), key=lambda item: item[1])):
            ratio = rough(times[peer] / seconds) if peer else ""
            rows.append(["" if place else workload, name, _ms(seconds), ratio])
    return markdown(["Workload", "Contender", "ms", "Speed / fastest peer"], rows)


def _against_the_fastest(workloads: dict[str, Times]) -> str:
    rows = [
        [workload, _ms(ours), peer, _ms(times[peer]), rough(times[peer] / ours)]
        for workload, times in workloads.items()
        if (peer := _fastest_peer(times)) and (ours := times.get("fastfeat"))
    ]
    return markdown(["Workload", "fastfeat (ms)", "Fastest peer", "Peer (ms)", "Ratio"], rows)


def _in_both_precisions(workloads: dict[str, Times]) -> str:
    rows = []
    for workload, times in workloads.items():
        ours = [times.get(f"fastfeat {precision}") for precision in ("float32", "int8")]
        peer, exact_peer = _fastest_peer(times), _fastest_peer(times, without="bfloat16")
        if all(ours) and exact_peer:
            ratios = [*(times[peer] / seconds for seconds in ours), times[exact_peer] / ours[0]]
            rows.append([workload, *map(_ms, ours), peer, _ms(times[peer]), *map(rough, ratios)])
    header = ["Workload", "float32 (ms)", "int8 (ms)", "Fastest peer", "Peer (ms)"]
    header += ["Ratio, float32", "Ratio, int8", "float32 against float32 peers"]
    return markdown(header, rows)


def _encoder_limits(workloads: dict[str, Times]) -> str:
    if not {"encode paper", "encode 512x323, longer"} <= workloads.keys():
        return "Not run."
    paper = workloads["encode paper"]
    (_, short), (long_name, long) = workloads["encode 512x323, longer"].items()
    peak = paper["limit: float32 multiply-add peak"]
    ratios = {"`float32` against the multiply-add peak": peak / paper["fastfeat float32"]}
    for precision in ("float32", "int8"):
        ratio = paper[f"fastfeat {precision}, 1 thread"] / paper[f"fastfeat {precision}"]
        ratios[f"`{precision}` on two threads against one"] = ratio
    ratios[f"Time for ten times the length ({long_name.rpartition(', ')[2]})"] = 10 * long / short
    return markdown(["Measure", "Ratio"], [[name, rough(x)] for name, x in ratios.items()])


def _publish(new: Suites, sources: dict[str, dict[str, str]]) -> None:
    """Add whole workloads, so that each ratio is from one run, and drop their stale neighbours."""
    log = RESULTS / "speed.json"
    suites = json.loads(log.read_text()) if log.exists() else {}
    made = suites.setdefault("provenance", {})
    for suite, workloads in new.items():
        made |= dict.fromkeys(workloads, sources[suite])
        suites[suite] = suites.get(suite, {}) | workloads
        for name in [x for x in suites[suite] if not is_current(made.get(x, {}), CODE[suite])]:
            print(f"Left out, since the code has changed: {name}")
            del suites[suite][name]
            made.pop(name, None)
        table = _in_both_precisions if suite == "test_encoder" else _against_the_fastest
        replace_block(suite, table(suites[suite]))
    log.write_text(f"{json.dumps(suites, indent=1)}\n")
    if "test_encoder" in new:
        replace_block("encoder-limits", _encoder_limits(suites["test_encoder"]))


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--publish", is_flag=True, help="Update bench/results and docs/.")
@click.argument("selection", nargs=-1)
def main(publish: bool, selection: list[str]) -> None:
    """Run nothing beside it."""
    if publish:
        require_committed(sum(CODE.values(), ()))
    sources = {suite: provenance(code) for suite, code in CODE.items()}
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
        _publish(suites, sources)
    sys.exit(status)


if __name__ == "__main__":
    main()
