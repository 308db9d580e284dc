"""What the speed suites share: how a contender is timed, and how a peer is tuned."""

import ctypes
import math
import os
import platform
import time
import timeit

import pytest

from fastfeat.parallel.threads import thread_count

# By default glibc hands large buffers back to the system, and peers lose up to a third of their
# time faulting them in again. Their experts switch that off.
if platform.libc_ver()[0] == "glibc":
    M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)

# Left alone, PyTorch and scikit-learn count only physical cores.
os.environ["OMP_NUM_THREADS"] = str(thread_count())

_rounds = {}  # of each workload
_fastest_peer = {}


@pytest.fixture
def race(benchmark):
    """Time `function()` as one contender on one workload, and return its result.

    Each contender gets a call to warm up, and then as many rounds as the workload's first one got.
    A slow peer that is too far behind another to set the ratio gets a single round.
    """

    def run(workload, contender, function):
        benchmark.group = workload
        benchmark.extra_info["contender"] = contender
        time.sleep(0.2)  # the last contender's threads may still be spinning
        first = timeit.timeit(function, number=1)
        rounds = _rounds.setdefault(workload, min(30, max(4, math.ceil(1 / first))))
        if not contender.startswith(("fastfeat", "limit")):
            _fastest_peer[workload] = min(first, _fastest_peer.get(workload, math.inf))
            rounds = 1 if first > max(1, 3 * _fastest_peer[workload]) else rounds
        return benchmark.pedantic(function, rounds=rounds)

    return run


@pytest.fixture
def fastest(request):
    """Return the option whose `trial(option)` is quickest. `--cache-clear` forgets past choices."""

    def choose(options, trial):
        key = f"fastest/{platform.node()}/{thread_count()}/{request.node.name}"
        known = request.config.cache.get(key, None)
        if known in options:
            return known
        times = {
            option: min(timeit.repeat(trial(option), number=1, repeat=3)) for option in options
        }
        best = min(times, key=times.get)
        request.config.cache.set(key, best)
        return best

    return choose
