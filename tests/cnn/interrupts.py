import signal
import threading
from contextlib import contextmanager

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
