"""What the speed suites share: how a contender is timed, and how a peer is tuned."""

import math
import platform
import time
import timeit

import pytest

from fastfeat.kernels.threads import thread_count

SECONDS_EACH = 1.5


@pytest.fixture
def race(benchmark):
    """Time `function()` as one contender on one workload, and return its result."""

    def run(workload, contender, function):
        benchmark.group = workload
        benchmark.extra_info["contender"] = contender
        time.sleep(0.2)  # the last contender's threads may still be spinning
        first = timeit.timeit(function, number=1)
        return benchmark.pedantic(function, rounds=min(math.ceil(SECONDS_EACH / first), 1000))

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
