"""What the speed suites share: how a contender is timed, and how a peer is tuned."""

import ctypes
import math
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


@pytest.fixture
def race(benchmark):
    """Time `function()` as one contender on one workload, and return its result."""

    def run(workload, contender, function):
        benchmark.group = workload
        benchmark.extra_info["contender"] = contender
        time.sleep(0.2)  # the last contender's threads may still be spinning
        first = timeit.timeit(function, number=1)
        rounds = max(math.ceil(2 / first), min(5, int(4 / first)))
        return benchmark.pedantic(function, rounds=min(rounds, 1000))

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
