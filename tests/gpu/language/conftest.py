import pytest

from opdock_gpu import _probe


@pytest.fixture(autouse=True)
def _no_installed_cupy(monkeypatch):
    """The toolchains' environment has CUDA's CuPy, for which the probe would refuse HIP's."""
    monkeypatch.setattr(_probe, "_installed_builds", list)
