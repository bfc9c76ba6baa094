"""The simulator, as an author with no card uses it."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import opdock
from opdock import CUDA, HIP, Functional
from opdock._cli import main
from opdock.testing import check
from opdock_gpu.kernels import launcher
from opdock_simulator import simulated

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = """
extern "C" __global__ void negate(float* y, const float* x, long long count) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i %s count) y[i] = i < count ? -x[i] : 0;
}
"""


def register(registry, source, device_type=HIP):
    launch = launcher(source, "negate")

    @registry.kernel("Neg", device_type, engine="ACME", dtypes=["float32"])
    def negate(x, *, ctx):
        y = ctx.output(0, x.shape, x.dtype)
        launch(ctx, x.size // 64 + 1, 64, y, x, x.size)
        return y


def is_available(name):
    return next(each for each in opdock.registry.list_devices() if each.name == name).available


@pytest.mark.parametrize("name", [CUDA, HIP])
def test_it_is_on_only_in_its_block_and_keeps_what_was_registered(registry, name):
    before, module = is_available(name), sys.modules.get("cupy")
    with simulated(name):
        register(registry, SOURCE % "<", name)
        y = Functional.Neg(np.float32([1, -2]), device_option=f"{name}:1")
        with y.device:
            assert (opdock.to_numpy(y).tolist(), float(y.sum())) == ([-1, 2], 1)
    assert (is_available(name), sys.modules.get("cupy")) == (before, module)
    with simulated(name):
        assert registry.explain("Neg", np.float32([1]), device_option=name).engine == "ACME"


@pytest.mark.parametrize(("test", "verdict"), [("<", "passed"), ("<=", "failed")])
def test_the_check_finds_a_write_past_the_end_and_says_simulated(registry, test, verdict):
    register(registry, SOURCE % test)
    with simulated(HIP, architecture="gfx1100"):
        report = check(__name__, calls=3)
    assert report.verdict == verdict
    assert ("wrote past a buffer" in str(report)) == (verdict == "failed")
    assert str(report).endswith("on a simulated gfx1100")
    assert report.as_json()["simulated"] == {HIP: "gfx1100"}


def test_run_says_simulated_in_each_form_of_its_report(capsys):
    digits = EXAMPLES / "digits"
    command = ["run", f"{digits}/digits.onnx", "-i", f"{digits}/held_out.npy", "--simulate", "hip"]
    assert main([*command, "--profile"]) == 0
    printed = capsys.readouterr().out
    assert "on hip:0 MIOPEN" in printed and printed.count("simulated gfx942") == 2
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["simulated"] == "gfx942"
    assert main([*command, "--device", "cuda"]) == main([*command[:-1], "tpu"]) == 1


def test_the_tour(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tour.py", "--simulate"])
    runpy.run_path(str(EXAMPLES / "tour.py"), run_name="__main__")
    printed = capsys.readouterr().out
    for text in ("[11. 22. 33.]", "one call: [0. 2. 4. 6.]", "served 2 blocks", "6 nodes"):
        assert text in printed
    assert f"Tanh    MIOPEN {np.tanh(np.float32([-1, 0.5])).round(3)}" in printed


def test_options_reach_an_eager_call(stand_in_gpu):
    x, launches = (
        stand_in_gpu.to_device(np.ones(8, "f")),
        stand_in_gpu.stand_ins["kernels"].launches,
    )
    for threads in (64, 512):
        stand_in_gpu.functional.Add(x, x, engine_options={"jit": {"threads": threads}})
        assert launches[-1].block == (threads,)


@pytest.mark.toolchains
@pytest.mark.parametrize(("name", "architecture"), [(CUDA, "sm_89"), (HIP, "gfx90a")])
def test_compile_only_asks_the_vendor_s_own_compiler(registry, capsys, name, architecture):
    command = ["check", __name__, "--compile-only", architecture, "--calls", "2"]
    # Only NVIDIA's knows this function, and the simulator's compiler does not.
    register(registry, SOURCE.replace("-x[i]", "-__ldcs(x + i)") % "<", name)
    assert main(command) == (name == HIP)
    printed = capsys.readouterr().out
    assert ("compiled 1 kernel" if name == CUDA else "'__ldcs'") in printed
    assert printed.endswith(f"on a simulated {architecture} that ran nothing\n")
