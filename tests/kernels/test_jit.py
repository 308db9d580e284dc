import os
import subprocess
import sys

import pytest

HEADER = "from fastfeat.kernels.jit import jit, jit_inner\n"


def run_loop(folder, factor, prelude="", **environment):
    """Return the answer of a loop that calls into another file, and whether it was cached."""
    (folder / "inner.py").write_text(f"{HEADER}@jit_inner\ndef scale(x): return {factor} * x")
    (folder / "outer.py").write_text(
        f"{HEADER}from inner import scale\n@jit\ndef loop(x): return scale(x)"
    )
    script = "from outer import loop; print(loop(7), bool(loop.__wrapped__.stats.cache_hits))"
    environment = {**os.environ, "NUMBA_CACHE_DIR": "", **environment}
    command = [sys.executable, "-B", "-c", prelude + script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_a_loop_is_cached_until_a_file_that_it_calls_into_changes(tmp_path):
    assert [run_loop(tmp_path, n) for n in (2, 2, 3)] == ["14 False", "14 True", "21 False"]


def test_a_loop_runs_where_no_cache_can_be_written(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # not even root can make a folder of a file
    assert run_loop(tmp_path, 2, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "14 False"
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("room", [0, 2000], ids=["for nothing", "for the index only"])
def test_a_loop_runs_on_a_full_disk_and_is_cached_once_there_is_room(tmp_path, room):
    pytest.importorskip("resource")
    full = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({room}, {room})); "
    assert run_loop(tmp_path, 2, full) == "14 False"
    assert len(list(tmp_path.rglob("*.nb[ic]"))) == bool(room)
    assert [run_loop(tmp_path, 2) for _ in range(2)] == ["14 False", "14 True"]
