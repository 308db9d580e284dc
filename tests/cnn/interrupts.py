"""Ctrl-C at chosen moments. A timer's would now and then land in a finalizer, which ignores it."""

import threading
import time
from concurrent.futures import wait
from contextlib import contextmanager
from unittest import mock

import pytest


@contextmanager
def _interrupted_cleanly():
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        yield
    new = set(threading.enumerate()) - before
    assert not [thread for thread in new if thread.name.startswith("fastfeat-loop")]


@contextmanager
def ctrl_c():
    """Interrupt the block while it waits for its loops. It must end, and leave no thread behind."""

    def interrupted(futures, timeout):
        wait(futures, timeout / 10)
        raise KeyboardInterrupt

    with mock.patch("fastfeat.kernels.jit.wait", interrupted), _interrupted_cleanly():
        yield


@contextmanager
def ctrl_c_as_a_thread_starts():
    """The same, where `Thread.start` waits for a new thread that a busy machine holds back."""
    start, bootstrap = threading.Thread.start, threading.Thread._bootstrap

    def interrupted(thread):
        if not thread.name.startswith("fastfeat-loop"):
            return start(thread)
        with mock.patch.object(thread._started, "wait", side_effect=KeyboardInterrupt):
            start(thread)

    def late(thread):
        time.sleep(0.2)
        bootstrap(thread)

    slowly = mock.patch.multiple(threading.Thread, start=interrupted, _bootstrap=late)
    with slowly, _interrupted_cleanly():
        yield
