import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import fastfeat as ff
from fastfeat.kernels.blas import blas_threads
from tests.sounds import TINY


def limits():
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return {library.num_threads for library in libraries}


@pytest.fixture
def five_threads():
    """Give OpenBLAS a limit that no test asks for, without keeping control of it."""
    import scipy.linalg  # noqa: F401

    controller = ThreadpoolController().select(user_api="blas")
    if {getattr(each, "threading_layer", "") for each in controller.lib_controllers} != {
        "pthreads"
    }:
        pytest.skip("needs a BLAS whose limit is for the whole process")
    with ThreadPoolExecutor(1) as thread:
        limiter = thread.submit(controller.limit, limits=5).result()
    yield
    with ThreadPoolExecutor(1) as thread:
        thread.submit(limiter.restore_original_limits).result()


def run_script(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def limits_under(count):
    with threadpool_limits(count, "blas"):
        return limits()


def test_other_threads_can_set_limits_after_a_fit(five_threads, library):
    ff.AudioClassifier(settings=TINY).fit(*library[1:])
    assert limits() == {5}
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(limits_under, 3).result() == {3}


@pytest.mark.parametrize("users_limit", [None, 4])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_lowest_limit_holds_and_the_users_returns(five_threads, order, users_limit):
    counts = {0: 3, 1: 1, 2: 1}
    with threadpool_limits(users_limit, "blas"), ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in counts]
        holds = [blas_threads(count) for count in counts.values()]
        for thread, hold in zip(threads, holds, strict=True):
            thread.submit(hold.__enter__).result()
        seen, expected = [], []
        for index in order:
            seen.append(limits())
            expected.append({min(counts.values())})
            threads[index].submit(holds[index].__exit__, None, None, None).result()
            del counts[index]
        assert (seen, limits()) == (expected, {users_limit or 5})


def test_a_limit_that_the_user_lifts_meanwhile_stays_lifted(five_threads):
    with ExitStack() as ours, threadpool_limits(3, "blas"):
        ours.enter_context(blas_threads(1))
    assert limits() == {5}


def test_a_paused_prediction_holds_no_limit(five_threads, model, library):
    paused = model.predict_each(library[1][:1])
    try:
        next(paused)
        assert limits() == {5}
    finally:
        paused.close()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_free_of_the_limits_of_other_threads(five_threads):
    hold = blas_threads(1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(hold.__enter__).result()
        if not (child := os.fork()):
            os._exit(limits() != {5})
        thread.submit(hold.__exit__, None, None, None).result()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("modules", [("numpy", "scipy.linalg"), ("scipy.linalg", "numpy")])
def test_a_blas_that_is_loaded_later_is_limited_too(modules):
    run_script(f"""
from threadpoolctl import ThreadpoolController
from fastfeat.kernels.blas import blas_threads

for module in {modules}:
    __import__(module)
    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=3):
        before = blas.info()
        with blas_threads(1):
            assert all(library["num_threads"] == 1 for library in blas.info())
        assert blas.info() == before
""")


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_a_limit_that_is_per_thread_is_set_and_restored_in_each_thread():
    # scikit-learn's OpenMP has such a limit, as MKL has, so it is presented as a BLAS.
    run_script("""
from concurrent.futures import ThreadPoolExecutor
import sklearn.cluster, threadpoolctl
from fastfeat.kernels.blas import blas_threads

openmp = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers[0]
type(openmp).user_api = "blas"
threads = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
limits = lambda: [thread.submit(openmp.get_num_threads).result() for thread in threads]
holds = [blas_threads(1), blas_threads(3)]
for thread, own, hold in zip(threads, (5, 6), holds):
    thread.submit(openmp.set_num_threads, own).result()
    thread.submit(hold.__enter__).result()
assert limits() == [1, 3]
for thread, hold, expected in zip(threads, holds, ([5, 3], [5, 6])):
    thread.submit(hold.__exit__, None, None, None).result()
    assert limits() == expected
""")
