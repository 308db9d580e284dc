include "kernels.pxi"


cdef extern from "cpu.h":
    const char* runnable_sets()


def runnable():
    """Name the kernel sets that this CPU can run, fastest first."""
    return tuple(runnable_sets().decode("ascii").split())
