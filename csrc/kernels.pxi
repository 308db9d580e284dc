# The kernels, compiled once for each instruction set. They check nothing: fastfeat/kernels
# validates every shape and owns every output. docs/kernels.md describes the whole.

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.math cimport M_PI, cos, sin, sqrt
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from math import prod

import numpy as np

include "vector.pxi"
include "tile.pxi"
include "packing.pxi"
include "distances.pxi"
include "nearest.pxi"
include "patches.pxi"
include "responses.pxi"
include "pooling.pxi"
include "encoder.pxi"
include "matmul.pxi"
include "fourier.pxi"
include "spectra.pxi"
include "views.pxi"
