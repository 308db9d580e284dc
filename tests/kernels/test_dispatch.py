import numpy as np
import pytest

from fastfeat import nearest_centroid
from fastfeat.errors import SettingError
from fastfeat.kernels.dispatch import kernel_set, kernels, matmul_pointer, runnable_sets


def test_the_fastest_set_is_the_default_and_the_baseline_always_runs(monkeypatch):
    monkeypatch.delenv("FASTFEAT_ISA", raising=False)
    assert kernel_set() == runnable_sets()[0]
    assert runnable_sets()[-1] == "baseline"


def test_the_variable_forces_a_set(every_set):
    assert kernels().__name__.endswith(every_set)


@pytest.mark.parametrize("name", sorted({"avx2", "avx512", "neon", "mmx"} - set(runnable_sets())))
def test_a_set_that_cannot_run_is_refused_by_name(monkeypatch, name):
    monkeypatch.setenv("FASTFEAT_ISA", name)
    with pytest.raises(SettingError, match=f"FASTFEAT_ISA={name}.*baseline"):
        nearest_centroid([[0]], [[1]])


@pytest.mark.parametrize("n_rows", [1, 6, 13])
@pytest.mark.parametrize("n_columns", [1, 4, 7, 16, 48, 49, 64, 83])
def test_matmul_adds_into_overlapping_rows_and_nowhere_else(every_set, n_rows, n_columns):
    rng, depth = np.random.default_rng(0), 5
    a, b, c = rng.integers(-9, 9, (3, 200)).astype(np.float32)  # whole numbers sum exactly
    a_rows, b_rows, c_rows = (rng.integers(20, size=(n, 1)) for n in (n_rows, depth, n_rows))
    product = a[2 * a_rows + 3 * np.arange(depth)] @ b[4 * b_rows + np.arange(n_columns)]
    expected = c.copy()
    np.add.at(expected, 5 * c_rows + np.arange(n_columns), product)
    b[4 * b_rows.max() + n_columns :] = np.nan  # the spare room may hold anything
    operands = a.ctypes, a_rows.ctypes, 2, 3, b.ctypes, b_rows.ctypes, 4, c.ctypes, c_rows.ctypes, 5
    matmul_pointer()(*operands, n_rows, n_columns, depth)
    np.testing.assert_array_equal(c, expected)
