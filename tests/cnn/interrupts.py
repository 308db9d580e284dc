import signal
import threading
import time
from contextlib import contextmanager
from unittest import mock

import pytest


@contextmanager
def ctrl_c(after=0.3):
    """Interrupt the block, which must end with KeyboardInterrupt and leave no thread behind."""
    threads = set(threading.enumerate())
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, after)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert set(threading.enumerate()) <= threads


@contextmanager
def ctrl_c_as_a_thread_starts():
    """The same, where `Thread.start` waits for a new thread that a busy machine holds back."""
    start, bootstrap = threading.Thread.start, threading.Thread._bootstrap

    def interrupted(thread):
        with mock.patch.object(thread._started, "wait", side_effect=KeyboardInterrupt):
            start(thread)

    def late(thread):
        time.sleep(0.2)
        bootstrap(thread)

    with mock.patch.multiple(threading.Thread, start=interrupted, _bootstrap=late), ctrl_c(after=0):
        yield
