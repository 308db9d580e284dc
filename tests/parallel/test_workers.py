import os
import signal
import time
from functools import partial
from itertools import count, islice, takewhile

import numpy as np
import pytest

import fastfeat as ff
from fastfeat.evaluation.protocols import cross_validate
from fastfeat.model.corpus import Corpus
from fastfeat.parallel import runner, workers
from fastfeat.parallel.workers import Workers
from tests.sounds import TINY


def where(item):
    print("this must not reach the answers", flush=True)
    time.sleep(0.005)
    return item, os.getpid()


def dies_elsewhere(home, witness, item):
    if os.getpid() != home:
        witness.touch()
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.005)
    return item


def until_helped(results, n_helpers=1):
    seen, pids = [], {os.getpid()}
    for item, pid in islice(results, 20_000):
        seen.append(item)
        pids.add(pid)
        if len(pids) > n_helpers:
            return seen, pids - {os.getpid()}
    pytest.fail("no helper joined in")


def test_helpers_join_in_and_results_keep_their_order():
    pool = Workers()
    seen, _ = until_helped(pool.map(where, where, count(), 3), n_helpers=2)
    assert seen == list(range(len(seen)))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_an_abandoned_job_leaves_no_process_behind():
    pool = Workers()
    results = pool.map(where, where, count(), 2)
    _, (pid,) = until_helped(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_the_work_of_a_lost_helper_is_done_here(tmp_path):
    function = partial(dies_elsewhere, os.getpid(), tmp_path / "died")
    items = takewhile(lambda _: not (tmp_path / "died").exists(), range(20_000))
    with pytest.warns(RuntimeWarning, match="a helper process failed"):
        results = list(Workers().map(function, function, items, 2))
    assert results == list(range(len(results))) != []


def test_a_fault_of_the_task_is_raised_as_it_is():
    with pytest.raises(ValueError, match="invalid literal"):
        list(Workers().map(int, int, ["1", "2", "x"] * 10, 2))


@pytest.fixture
def only_helpers(monkeypatch):
    """Send every clip to a helper, which on its own would join too late for these small jobs."""

    def map_in_a_helper(self, function, here, items, n_processes):
        self._workers += [workers._Worker() for _ in range(1 - len(self._workers))]
        for item in items:
            yield from self._workers[0].call(function, [item])

    monkeypatch.setattr(runner, "CLIPS_PER_PROCESS", 1)
    monkeypatch.setattr(Workers, "map", map_in_a_helper)


def test_a_helper_gives_the_same_bits_and_names_bad_files(only_helpers, model, library, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    clips = [*library[1], tmp_path / "bad.wav"]
    options = {"on_error": "skip"}
    here, there = (
        type(model).around(model.trained_).set_params(n_jobs=n, **options) for n in (1, 2)
    )
    with pytest.warns(ff.AudioWarning, match="bad.wav"):
        np.testing.assert_array_equal(there.predict_proba(clips), here.predict_proba(clips))


def test_folds_reuse_what_helpers_have_heard(only_helpers, library, monkeypatch):
    corpus, added = Corpus.labelled(*library[1:]), []
    expected = cross_validate(ff.AudioClassifier(settings=TINY, n_jobs=1), corpus, 3)
    keep = runner.MemoryCache.keep

    def noting(self, clip, new):
        added.extend([clip] * len(new))
        keep(self, clip, new)

    monkeypatch.setattr(runner.MemoryCache, "keep", noting)
    result = cross_validate(ff.AudioClassifier(settings=TINY, n_jobs=2), corpus, 3)
    assert sorted(added) == sorted(map(str, corpus.clips))
    np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-3)
