"""Spread clips over a Dask cluster. Imported only when joblib is set to use one."""

from __future__ import annotations

import pickle
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from distributed import WorkerPlugin, get_worker, worker_client

Item = TypeVar("Item")
Result = TypeVar("Result")


class _SharedFunction(WorkerPlugin):
    """A function that the scheduler hands to each worker once, also to those that join later."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.pickled = pickle.dumps(function)

    @cached_property
    def function(self) -> Any:
        return pickle.loads(self.pickled)


def map_on_cluster(
    function: Callable[[Item], Result], items: Iterable[Item], client: Any
) -> Generator[Result]:
    """Yield results in order. Dask runs again whatever a lost worker had."""
    name = f"fastfeat-{uuid.uuid4().hex}"
    client.register_plugin(_SharedFunction(function), name=name)
    ahead = 8 * max(4, sum(client.nthreads().values()))
    running: deque[Any] = deque()
    try:
        with _slot_given_up():
            for item in items:
                # Pickled, so that Dask does not take a path for a key or a pair for a task.
                running.append(client.submit(_call, name, pickle.dumps(item), pure=False))
                if len(running) > ahead:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        client.cancel(list(running))
        with suppress(KeyError, OSError):  # from a worker that is just joining, or has just died
            client.unregister_worker_plugin(name)


def _slot_given_up() -> AbstractContextManager[object]:
    """Free the worker's thread if the caller is itself a task: its clips may need that thread."""
    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()


def _call(name: str, item: bytes) -> Any:
    shared: Any = get_worker().plugins[name]
    return shared.function(pickle.loads(item))
