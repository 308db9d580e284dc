"""The benchmarks use the package's insides, and are seldom run."""

from importlib import import_module
from pathlib import Path

NEED_TORCH = {"test_cnn", "test_front_ends"}
CHANGES_THE_PROCESS = {"conftest"}  # it tunes malloc


def test_benchmarks_find_what_they_import_from_the_package():
    names = {path.stem for path in (Path(__file__).parents[1] / "bench").glob("[!_]*.py")}
    assert "accuracy" in names
    for name in sorted(names - NEED_TORCH - CHANGES_THE_PROCESS):
        import_module(f"bench.{name}")
