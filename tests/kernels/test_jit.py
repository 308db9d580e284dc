import os
import subprocess
import sys

HEADER = "from fastfeat.kernels.jit import jit, jit_inner\n"


def run_loop(folder, factor, **environment):
    """Return the answer of a loop that calls into another file, and whether it was cached."""
    (folder / "inner.py").write_text(f"{HEADER}@jit_inner\ndef scale(x): return {factor} * x")
    (folder / "outer.py").write_text(
        f"{HEADER}from inner import scale\n@jit\ndef loop(x): return scale(x)"
    )
    script = "from outer import loop; print(loop(7), bool(loop.stats.cache_hits))"
    environment = {**os.environ, "NUMBA_CACHE_DIR": "", **environment}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_a_loop_is_cached_until_a_file_that_it_calls_into_changes(tmp_path):
    assert [run_loop(tmp_path, n) for n in (2, 2, 3)] == ["14 False", "14 True", "21 False"]


def test_a_loop_runs_where_no_cache_can_be_written(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # not even root can make a folder of a file
    assert run_loop(tmp_path, 2, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "14 False"
    assert not list(tmp_path.rglob("*.nbi"))
