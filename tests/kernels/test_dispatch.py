import pytest

from fastfeat import nearest_centroid
from fastfeat.errors import SettingError
from fastfeat.kernels.dispatch import kernel_set, kernels, runnable_sets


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
