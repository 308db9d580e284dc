"""The benchmarks use the package's insides, and are seldom run."""

import json
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import click
import pytest

from bench import experiments, pages, provenance, speed

NEED_TORCH = {"test_cnn", "test_front_ends"}
CHANGES_THE_PROCESS = {"conftest"}  # it tunes malloc


def test_benchmarks_find_what_they_import_from_the_package():
    names = {path.stem for path in (Path(__file__).parents[1] / "bench").glob("[!_]*.py")}
    assert "accuracy" in names
    for name in sorted(names - NEED_TORCH - CHANGES_THE_PROCESS):
        import_module(f"bench.{name}")


@pytest.mark.parametrize(
    ("value", "text"), [(0.04031, "0.040"), (1.02, "1.0"), (9.96, "10"), (17_324, "17,000")]
)
def test_times_are_shown_to_two_digits(value, text):
    assert pages.rough(value) == text


@pytest.fixture
def change(tmp_path, monkeypatch):
    """Point the benchmarks at a new repository. Return a function that changes a file in it."""
    if not shutil.which("git"):
        pytest.skip("needs Git")
    for module in (experiments, pages, provenance):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    for module in (experiments, speed):
        monkeypatch.setattr(module, "RESULTS", tmp_path)
    monkeypatch.setattr(provenance, "_cpu", lambda: "a CPU")

    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        command = ["git", *author, "-c", "commit.gpgsign=false", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def change(name, commit=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / name).open("a") as file:
            file.write("changed\n")
        if commit:
            git("add", name)
            git("commit", "-m", name)
        provenance.provenance.cache_clear()
        provenance._is_unchanged_since.cache_clear()

    git("init")
    change("fastfeat/model/model.py")
    return change


def test_only_a_change_to_the_code_that_it_scores_keeps_a_row_from_being_published(
    change, library, tmp_path
):
    def experiment():
        return experiments.Experiment("li", str(library[0]), tmp_path, publish=True)

    run = {"settings": "the same"}
    experiment().result(run, lambda: 1)
    change("docs/speed.md")
    change("fastfeat/cli/main.py", commit=False)
    assert experiment().find(run) == 1
    change("fastfeat/linear/ridge.py", commit=False)
    with pytest.raises(click.ClickException, match="committed"):
        experiment()
    change("fastfeat/linear/ridge.py")
    assert experiment().find(run) is None
    assert experiment().result(run, lambda: 2) == 2


def test_a_row_without_a_clean_and_known_commit_is_not_current(change):
    commit = provenance.provenance()["commit"]
    rows = [{"commit": commit}, {"commit": f"{commit}-dirty"}, {"commit": "0123abc"}, {}]
    assert [provenance.is_current(row, ("fastfeat",)) for row in rows] == [True] + [False] * 3


def test_publishing_a_time_drops_those_of_older_code(change, tmp_path):
    def publish(workload):
        new = {"test_svm": {workload: {"fastfeat": 1, "peer": 2}}}
        speed._publish(new, {"test_svm": provenance.provenance(speed.CODE["test_svm"])})
        return list(json.loads((tmp_path / "speed.json").read_text())["test_svm"])

    publish("first")
    change("fastfeat/linear/ridge.py")
    assert publish("second") == ["first", "second"]
    change("fastfeat/linear/svm_solvers.py")
    assert publish("third") == ["third"]
