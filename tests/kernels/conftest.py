import pytest

from fastfeat.kernels.dispatch import runnable_sets


@pytest.fixture(params=runnable_sets())
def every_set(request, monkeypatch):
    """Run the test once on each kernel set that this CPU can run."""
    monkeypatch.setenv("FASTFEAT_ISA", request.param)
    return request.param
