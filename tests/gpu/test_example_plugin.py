"""The raw GPU kernel of examples/plugin."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from one_node import assert_same, normal
from opdock.testing import assert_conforms

PLUGIN = Path(__file__).parents[2] / "examples/plugin/acme_swish.py"


@pytest.fixture
def swish(gpu):
    hooks = runpy.run_path(str(PLUGIN), run_name="acme_swish")
    hooks["opdock_register_ops"](gpu.registry)
    hooks["opdock_register_kernels"](gpu.registry, gpu.device_type)
    return gpu.functional["acme.Swish"]


def test_it_computes_swish(gpu, swish):
    for x in (normal(3, 100), normal(0, 4)):
        y = swish(x, beta=2.0, device_option=gpu.option, engine="ACME,DEFAULT")
        assert_same(gpu.to_numpy(y), x * (1 + np.tanh(x)) / 2, 1e-6)
    assert gpu.registry.explain("acme.Swish", x, device_option=gpu.option).engine == "ACME"


def test_it_passes_the_conformance_kit(gpu, swish):
    assert_conforms("acme_swish", registry=gpu.registry)
