import pytest
from threadpoolctl import threadpool_limits

from tests.kernels.conftest import every_set  # noqa: F401


@pytest.fixture(scope="module")
def one_peer_thread():
    """Keep scikit-learn's threads, which spin on a busy machine, out of small comparisons."""
    with threadpool_limits(1):
        yield
