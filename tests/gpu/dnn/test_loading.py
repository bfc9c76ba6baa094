"""Finding the library, and doing without it."""

import subprocess
import sys
from unittest import mock

import pytest

import opdock
from gpu.dnn.checks import assert_close, check, normal, on_cpu
from opdock_cuda._cudnn import loading as cudnn
from opdock_rocm._miopen import loading as miopen

IMAGE, FILTERS = normal(1, 2, 6, 6), normal(3, 2, 3, 3)
LOADERS = {"cuda": cudnn, "hip": miopen}


@pytest.fixture
def finder(monkeypatch):
    """A stand-in for `cuda.pathfinder`. test_real_cudnn.py has the real one."""
    module = mock.Mock(spec=["load_nvidia_dynamic_lib"])
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", module)
    return module.load_nvidia_dynamic_lib


@pytest.mark.parametrize("stand_in_gpu", ["cuda"], indirect=True)
def test_the_finder_loads_no_second_cudnn_beside_that_under_cudnn_path(stand_in_gpu, finder):
    check(stand_in_gpu, "Relu", IMAGE)
    finder.assert_not_called()


@pytest.mark.parametrize("stand_in_gpu", ["cuda"], indirect=True)
@pytest.mark.parametrize("finds", [True, False])
def test_without_cudnn_path_it_is_the_finders_or_the_environments(stand_in_gpu, finder, finds):
    library = stand_in_gpu.stand_ins["dnn"]
    finder.return_value.abs_path = str(library.path)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDNN_PATH")
        if not finds:
            finder.side_effect = RuntimeError("none")
            patch.setattr(sys, "prefix", str(library.path.parents[1]))
        check(stand_in_gpu, "Relu", IMAGE)
    finder.assert_called_once_with("cudnn")
    assert library.calls["cudnnActivationForward"] == 1


def test_the_error_says_why_each_cudnn_did_not_load(finder, tmp_path, monkeypatch):
    (tmp_path / "libcudnn.so.9").write_text("not a library")
    monkeypatch.setenv("CUDNN_PATH", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    finder.side_effect = RuntimeError("no cublasLt")
    with pytest.raises(OSError, match=r"libcudnn\.so\.9: .*no cublasLt.*pip install"):
        cudnn.load()


def test_a_file_that_does_not_load_is_passed_over(stand_in_gpu, tmp_path, monkeypatch):
    library = stand_in_gpu.stand_ins["dnn"]
    (tmp_path / "broken.so").write_text("not a library")
    paths = [str(tmp_path / "broken.so"), "libm.so.6", str(library.path)]
    monkeypatch.setattr(LOADERS[stand_in_gpu.device_type], "_paths", lambda *_: paths)
    check(stand_in_gpu, "Relu", IMAGE)
    assert library.calls[f"{library.prefix}ActivationForward"] == 1


def test_without_the_library_other_engines_serve_and_naming_it_gives_the_remedy(gpu, monkeypatch):
    monkeypatch.setattr(LOADERS[gpu.device_type], "_paths", lambda *_: ["libabsent.so.1"])
    y = gpu.functional.Conv(IMAGE, FILTERS, device_option=gpu.option)
    assert_close(gpu.to_numpy(y), on_cpu("Conv", IMAGE, FILTERS), "float32")
    message = {
        "cuda": "needs cuDNN 9, .*libabsent.*pip install nvidia-cudnn-cu13",
        "hip": "needs MIOpen, .*libabsent.*miopen-hip.*ROCM_PATH",
    }
    with pytest.raises(opdock.NoKernelError, match=message[gpu.device_type]):
        check(gpu, "Conv", IMAGE, FILTERS)


def test_listing_imports_no_cupy_and_loads_no_library(stand_in_gpu):
    file = stand_in_gpu.stand_ins["dnn"].path.name
    program = f"""
import sys
from opdock import registry
print(len(registry.list_ops(device="{stand_in_gpu.device_type}", engine="CUDNN")))
print("cupy" in sys.modules, "{file}" in open("/proc/self/maps").read())
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["17", "False", "False"]
