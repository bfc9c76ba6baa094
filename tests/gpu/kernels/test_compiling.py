"""The runtime compiler, the cache of its binaries, and an author's own kernels."""

import re
import types

import attrs
import numpy as np
import pytest

from gpu.kernels.checking import check, host_of, normal, traced
from opdock import CPU, DeviceOption, DeviceUnavailableError, Functional, KernelError
from opdock_cuda._toolchain import TOOLCHAIN as NVIDIA
from opdock_gpu._kernels import module_cache
from opdock_gpu._kernels.runtime_compiler import RuntimeCompiler
from opdock_gpu.kernels import launcher
from opdock_rocm._toolchain import TOOLCHAIN as AMD

SCALE = """
extern "C" __global__ void scale(float* y, const float* x, float factor, long long count) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] * factor + SHIFT;
}
"""


def add_scale(registry, device_type, source=SCALE):
    launch = launcher(source, "scale", options=["-DSHIFT=1"])

    @registry.declare("acme.Scale")
    def declared(x, *, factor: float = 2.0): ...

    @registry.kernel("acme.Scale", device_type, engine="ACME", dtypes=["float32"])
    def scale(x, *, factor, ctx):
        y = ctx.output(0, x.shape, x.dtype)
        launch(ctx, -(-x.size // 128), 128, y, x, np.float32(factor), x.size)
        return y

    return registry.functional["acme.Scale"]


def test_an_authors_kernel_runs_on_either_vendor(gpu):
    scale = add_scale(gpu.registry, gpu.device_type)
    for x in (normal(3, 100), normal(0, 4)):
        found = gpu.to_numpy(scale(x, factor=4.0, device_option=gpu.option))
        np.testing.assert_array_equal(found, x * 4 + 1, strict=True)


def test_an_authors_kernel_is_compiled_once_when_first_launched_on_any_card(
    stand_in_gpu, monkeypatch, tmp_path
):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    gpu, host = stand_in_gpu, host_of(stand_in_gpu)
    scale = add_scale(gpu.registry, gpu.device_type)
    assert host.sources == []
    for index in (0, 1, 0):
        assert gpu.to_numpy(scale(gpu.to_device(np.float32([3]), index))).tolist() == [7]
    assert len(host.sources) == 1


def test_a_mistake_in_a_source_is_reported_at_its_own_line(gpu):
    scale = add_scale(gpu.registry, gpu.device_type, SCALE.replace("* factor", "* misspelt"))
    with pytest.raises(KernelError, match=r"(?s)cannot compile.*[:(]4[:)].*misspelt"):
        scale(normal(4), device_option=gpu.option)


def test_a_launcher_refuses_a_device_that_is_no_gpu(registry):
    with pytest.raises(KernelError, match="scale cannot run on cpu:0"):
        add_scale(registry, CPU)(normal(4))


def test_binaries_come_from_disk_unless_they_are_damaged(stand_in_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(module_cache, "MAX_KERNELS", 0)

    def compilations_after(length):
        check(stand_in_gpu, "Sub", normal(length), normal(length, seed=1))
        return len(host_of(stand_in_gpu).sources)

    assert (compilations_after(8), compilations_after(12)) == (1, 1)
    (binary,) = tmp_path.glob("jit/*")
    binary.write_bytes(binary.read_bytes()[:-1])
    assert compilations_after(16) == 2


def test_a_card_unloads_the_kernels_used_longest_ago_once_their_launches_are_done(
    stand_in_gpu, monkeypatch
):
    monkeypatch.setattr(module_cache, "MAX_KERNELS", 2)
    gpu, ctx = stand_in_gpu, types.SimpleNamespace(device=DeviceOption(stand_in_gpu.device_type))
    x = gpu.to_device(np.float32([3]))

    def events_of_launch(shift):
        gpu.machine.log.clear()
        y = gpu.cupy.empty_like(x)
        launcher(SCALE, "scale", options=[f"-DSHIFT={shift}"])(ctx, 1, 1, y, x, np.float32(2), 1)
        events = [name for name, *_ in gpu.machine.log if name != "malloc"]
        assert y.get().tolist() == [6 + shift]
        return events

    assert [events_of_launch(shift) for shift in (1, 2, 1)] == [["load"], ["load"], []]
    assert [events_of_launch(shift) for shift in (3, 1)] == [["load"], []]
    assert events_of_launch(2) == ["synchronize", "unload", "load"]


def test_a_session_keeps_its_kernels_loaded_until_it_is_dropped(stand_in_gpu, monkeypatch):
    monkeypatch.setattr(module_cache, "MAX_KERNELS", 0)
    gpu, x = stand_in_gpu, normal(8)

    def unloaded_after_another_session(function):
        gpu.session(traced(function, x=x), engine="JIT").run(None, {"x": x})
        return gpu.machine.log.count(("unload", 0))

    kept = gpu.session(traced(lambda x: Functional.Neg(x), x=x), engine="JIT")
    kept.run(None, {"x": x})
    assert unloaded_after_another_session(lambda x: Functional.Abs(x)) == 0
    assert unloaded_after_another_session(lambda x: Functional.Abs(x)) == 1
    np.testing.assert_array_equal(kept.run(None, {"x": x})[0], -x)
    del kept
    assert unloaded_after_another_session(lambda x: Functional.Abs(x)) == 3


def test_generated_kernels_run_on_the_card_that_holds_the_input(stand_in_gpu):
    for index in (0, 1):
        x = stand_in_gpu.to_device(np.float32([1, -2]), index)
        y = stand_in_gpu.functional.Neg(x, engine="JIT")
        assert (y.device.id, stand_in_gpu.to_numpy(y).tolist()) == (index, [-1, 2])


@pytest.mark.parametrize(
    ("toolchain", "remedy"), [(NVIDIA, "pip install nvidia-cuda-nvrtc"), (AMD, "set ROCM_PATH")]
)
def test_a_missing_compiler_is_an_error_with_both_remedies(toolchain, remedy, tmp_path):
    absent = attrs.evolve(toolchain, find=lambda: str(tmp_path / "absent.so"))
    message = rf"(?s)absent\.so.*{re.escape(remedy)}.*OPDOCK_DISABLE_ENGINES=JIT"
    with pytest.raises(DeviceUnavailableError, match=message):
        RuntimeCompiler(absent)


def test_hiprtc_is_found_under_rocm_path(monkeypatch, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libhiprtc.so.7").touch()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert AMD.find() == str(tmp_path / "lib/libhiprtc.so.7")


def test_listing_imports_no_cupy_and_opens_no_compiler(run_python):
    program = """
        import sys
        from opdock import registry
        from opdock_gpu._kernels.runtime_compiler import open_library
        print(["Softmax" in registry.list_ops(device=d, engine="JIT") for d in ("cuda", "hip")])
        print({"cupy", "cuda"} & set(sys.modules), open_library.cache_info().misses)
    """
    assert run_python(program).splitlines() == ["[True, True]", "set() 0"]
