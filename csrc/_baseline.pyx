include "kernels.pxi"


cdef extern from "cpu.h":
    const char* runnable_sets()
    bint has_spare_adders()


def runnable():
    """Name the kernel sets that this CPU can run, fastest first."""
    return tuple(runnable_sets().decode("ascii").split())


def spare_adders():
    """Tell whether this CPU can add vectors without slowing its multiplications."""
    return has_spare_adders()
