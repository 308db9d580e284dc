import threading

import pytest

from fastfeat.kernels.pool import run_in_threads
from fastfeat.parallel import threads
from fastfeat.parallel.threads import map_in_threads, thread_count


def test_omp_num_threads_caps_the_default_but_not_a_request(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(), thread_count(3)) == (1, 3)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "5000000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "20000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_affinity_and_a_containers_quota_cap_the_cores(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert threads._allowed_cores.__wrapped__() == expected


@pytest.mark.parametrize("n_threads", [1, 3])
def test_mapped_results_come_in_order(n_threads):
    assert list(map_in_threads(abs, range(0, -50, -1), n_threads)) == list(range(50))


def test_items_really_run_at_the_same_time():
    barrier = threading.Barrier(3, timeout=30)
    arrivals = []
    run_in_threads(lambda _: arrivals.append(barrier.wait()), range(3), 3)
    assert sorted(arrivals) == [0, 1, 2]


def test_nested_runs_do_every_item_once():
    done = []
    run_in_threads(lambda i: run_in_threads(done.append, range(9 * i, 9 * i + 9), 3), range(9), 3)
    assert sorted(done) == list(range(81))


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_drops_the_waiting_items(error):
    started = []

    def fail(item):
        started.append(item)
        raise error

    with pytest.raises(error):
        run_in_threads(fail, range(100), 2)
    assert len(started) <= 2
