import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
from joblib.externals import loky

import fastfeat as ff
from fastfeat.parallel.workers import Workers
from tests.sounds import TINY

PATIENCE = 120  # seconds, reached only when a test fails
needs_signals = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def where(item):
    print("this must not reach the answers", flush=True)
    return item, os.getpid()


def slowly(item):
    time.sleep(0.005)
    return item, os.getpid()


def until(is_done):
    """Count for as long as it takes, so that a helper may be as late as it likes."""
    deadline = time.monotonic() + PATIENCE
    for item in count():
        if is_done():
            return
        assert time.monotonic() < deadline, "no helper joined in"
        yield item


def helped(pool, function=where, n_helpers=1):
    """Run a job until the helpers have joined in, and return what they answered."""
    answers = set()
    items = until(lambda: len(answers) >= n_helpers)
    for index, (item, answer) in enumerate(pool.map(function, slowly, items, n_helpers + 1)):
        assert item == index
        answers |= {answer} - {os.getpid()}
    return answers


def count_helpers():
    return len(helped(Workers()))


def test_helpers_join_in_and_results_keep_their_order():
    assert len(helped(Workers(), n_helpers=2)) == 2


def test_a_helper_serves_the_next_job_too():
    pool = Workers()
    assert helped(pool) == helped(pool, slowly)


def thread_limits(item):
    names = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
    return item, tuple(os.environ.get(f"{name}_THREADS") for name in names)


def test_a_helper_has_one_blas_thread():
    assert helped(Workers(), thread_limits) == {("1",) * 4}


def test_helpers_start_inside_the_pools_of_others():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(count_helpers) == 1
    with loky.ProcessPoolExecutor(1) as pool:
        assert pool.submit(count_helpers).result() == 1


def test_a_slow_consumer_holds_the_work_back():
    pool, items = Workers(), count()
    helped(pool)
    results = pool.map(bytes, bytes, (100_000 for _ in items), 2)
    assert sum(map(len, islice(results, 2000))) == 2000 * 100_000
    assert next(items) < 2000 + 400


@needs_signals
def test_an_abandoned_job_leaves_no_process_behind():
    pool = Workers()
    (pid,) = helped(pool)
    results = pool.map(slowly, slowly, count(), 2)
    next(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


UNGUARDED = """
import os, signal, sys, time
from itertools import count
from fastfeat.parallel.workers import Workers

signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
try:
    for is_helped in Workers().map(bool, lambda _: time.sleep(0.005), count(1), 2):
        if is_helped:
            {ending}
            time.sleep(600)
except KeyboardInterrupt:
    pass
"""


@needs_signals
@pytest.mark.parametrize("ending", ["os.killpg(0, signal.SIGINT)", "os.kill(os.getpid(), 9)"])
def test_a_script_needs_no_guard_and_prints_nothing_when_stopped(tmp_path, ending):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED.format(ending=ending))
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    done = subprocess.run([sys.executable, script], start_new_session=True, **options)
    assert (done.stdout, done.stderr) == ("started\n", "")


def raises(item):
    raise LookupError("only in the helper")


def crashes(item):
    os.kill(os.getpid(), signal.SIGTERM)


class Unloadable:
    def __reduce__(self):
        return raises, (0,)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (raises, "(?s)Traceback.*in raises.*LookupError: only in the helper"),
        (Unloadable(), "(?s)Traceback.*in raises.*LookupError: only in the helper"),
        (crashes, "exit status -?15"),
        (lambda item: item, "pickle"),
    ],
)
def test_a_failed_helper_is_reported_and_replaced_and_its_work_is_done(function, expected):
    pool = Workers()
    with pytest.warns(RuntimeWarning, match=expected) as caught:
        items = until(lambda: any(each.category is RuntimeWarning for each in caught))
        results = list(pool.map(function, slowly, items, 2))
    assert results == [(item, os.getpid()) for item in range(len(results))]
    assert helped(pool)


def test_a_fault_of_the_task_is_raised_as_it_is():
    with pytest.raises(ValueError, match="invalid literal"):
        list(Workers().map(int, int, ["1", "2", "x"] * 10, 2))


def signed(function, delay, job):
    time.sleep(delay)
    return job[0], function(job[1]), os.getpid()


@pytest.fixture
def done_by_helpers(monkeypatch):
    """List the items that helpers do. The real scheduler decides which those are."""
    real_map, done = Workers.map, []

    def watched_map(pool, function, here, items, n_processes):
        items, results, by_helpers = list(items), {}, {}
        # The items come round again until a helper has done some, however busy the machine is.
        turns = until(lambda: by_helpers and len(results) == len(items))
        jobs = ((turn % len(items), items[turn % len(items)]) for turn in turns)
        tasks = partial(signed, function, 0), partial(signed, here, 0.005)
        for index, result, pid in real_map(pool, *tasks, jobs, n_processes):
            results[index] = result
            if pid != os.getpid():
                by_helpers[index] = result
        done.extend(by_helpers)
        yield from (results | by_helpers).values()

    monkeypatch.setattr(Workers, "map", watched_map)
    return done


def test_helpers_give_the_same_bits(library, done_by_helpers):
    encoder = ff.AudioEncoder(settings=TINY, n_jobs=1).fit(library[1])
    clips = library[1] * 2
    alone = encoder.transform(clips)
    shared = encoder.set_params(n_jobs=2).transform(clips)
    assert done_by_helpers
    assert shared.tobytes() == alone.tobytes()


def test_a_helper_names_a_bad_file(library, done_by_helpers, tmp_path):
    classifier = ff.AudioClassifier(settings=TINY, n_jobs=1, on_error="skip").fit(*library[1:])
    clips = [tmp_path / f"bad{index}.wav" for index in range(30)]
    for clip in clips:
        clip.write_text("not audio")
    *errors, probabilities = classifier.set_params(n_jobs=2).predict_each([*clips, library[1][0]])
    assert np.isfinite(probabilities).all()
    assert done_by_helpers
    assert [error.clip for error in errors] == list(map(str, clips))
