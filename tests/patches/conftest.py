from tests.kernels.conftest import every_set  # noqa: F401
