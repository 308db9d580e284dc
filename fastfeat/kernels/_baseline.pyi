from typing import Literal

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]
_Reals = _Floats | _Doubles
_Labels = NDArray[np.int32]
# Rows of positions, window, hop, number of windows, rows and columns of the grid.
_Layout = tuple[int, int, int, int, int, int]
_Bank = tuple[_Labels, _Labels, _Floats]  # first bins, offsets, weights

class Packed:
    def __init__(
        self,
        rows: _Floats,
        form: Literal["float32", "int16", "int8"],
        role: Literal["points", "atoms", "candidates"] = "points",
        pair: bool = False,
    ) -> None: ...

class Encoder:
    squares: bool
    peaks: bool
    def __init__(
        self,
        projection: Packed,
        shifts: _Floats,
        atoms: Packed,
        activation: str,
        threshold: float,
        pooling: tuple[str, ...],
        patch_shape: tuple[int, int],
        stride: tuple[int, int],
    ) -> None: ...
    def accumulate(
        self,
        samples: _Floats,
        floors: _Floats,
        layout: _Layout,
        first_column: int,
        first_span: int,
        spans: int,
        span_of_column: NDArray[np.int32] | None = None,
    ) -> _Doubles: ...
    def finish_windows(
        self,
        totals: _Doubles,
        layout: _Layout,
        windows: NDArray[np.int32],
        column_of_grid: int,
        out: _Floats,
    ) -> None: ...
    def finish(
        self, totals: _Doubles, layout: _Layout, first_span: int, spans: int, out: _Floats
    ) -> None: ...

class Centers:
    def __init__(
        self,
        rows: _Doubles,
        form: str,
        likely: bool,
        origin: _Doubles,
        gain: float,
        edge: float,
        rounding: float,
        reach: float,
    ) -> None: ...

def all_distances(
    data: _Reals, points: Packed, centers: Centers, out: _Reals, triangle: bool
) -> None: ...
def nearest(
    data: _Reals, points: Packed, centers: Centers, labels: _Labels, distances: _Doubles
) -> None: ...
def closer_pairs(
    points: Packed, centers: Centers, caps: _Floats, pairs: _Labels, shares: _Floats
) -> int: ...
def move_points(
    points: _Reals,
    weights: _Doubles,
    labels: _Labels,
    held: _Labels,
    anchors: _Doubles,
    sums: _Doubles,
    masses: _Doubles,
    counts: NDArray[np.intp],
) -> int: ...
def move_centers(
    centers: _Doubles,
    anchors: _Doubles,
    sums: _Doubles,
    masses: _Doubles,
    counts: NDArray[np.intp],
    gain: float,
) -> float: ...
def pull_centers(
    points: _Reals, weights: _Doubles, labels: _Labels, centers: _Doubles, masses: _Doubles
) -> None: ...
def spectrogram(
    samples: _Floats,
    first: float,
    hop: float,
    window: _Floats,
    twiddles: _Floats,
    places: _Labels,
    bank: _Bank | None,
    summed: int,
    shifts: tuple[_Floats, _Labels] | None,
    out: _Floats,
) -> None: ...
def sum_bands(spectra: _Floats, bank: _Bank, out: _Floats) -> None: ...
def halve(samples: _Floats, first: int, taps: _Floats, out: _Floats) -> None: ...
def scale_views(
    source: _Floats, views: list[tuple[int, int, int, int, float, _Floats]]
) -> None: ...
def matmul_address() -> int: ...
def multiply_add(repeats: int) -> int: ...
def runnable() -> tuple[str, ...]: ...
def spare_adders() -> bool: ...
