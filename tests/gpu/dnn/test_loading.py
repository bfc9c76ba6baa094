"""Finding the library, and doing without it."""

import subprocess
import sys

import pytest

import opdock
from gpu.dnn.checks import assert_close, check, normal, on_cpu
from opdock_cuda._cudnn import loading as cudnn
from opdock_rocm._miopen import loading as miopen

IMAGE, FILTERS = normal(1, 2, 6, 6), normal(3, 2, 3, 3)
LOADERS = {"cuda": cudnn, "hip": miopen}


def place(library, folder):
    folder.mkdir(parents=True)
    (folder / library.path.name).symlink_to(library.path)


@pytest.mark.parametrize("stand_in_gpu", ["cuda"], indirect=True)
def test_cudnn_is_found_where_pip_puts_it(stand_in_gpu, tmp_path, monkeypatch):
    library = stand_in_gpu.stand_ins["dnn"]
    place(library, tmp_path / "nvidia" / "cudnn" / "lib")
    with monkeypatch.context() as patch:
        patch.delenv("CUDNN_PATH")
        patch.syspath_prepend(tmp_path)
        check(stand_in_gpu, "Relu", IMAGE)
    assert library.calls["cudnnActivationForward"] == 1


@pytest.mark.parametrize("stand_in_gpu", ["hip"], indirect=True)
def test_miopen_is_found_in_the_newest_of_the_usual_folders(stand_in_gpu, tmp_path, monkeypatch):
    library = stand_in_gpu.stand_ins["dnn"]
    for version in ("7.2.0", "7.10.0"):
        place(library, tmp_path / f"rocm-{version}" / "lib")
    with monkeypatch.context() as patch:
        patch.delenv("ROCM_PATH")
        patch.setattr(miopen, "_USUAL_ROOT", str(tmp_path / "rocm"))
        usual = [path.split("/")[-3] for path in miopen._paths() if path.startswith(str(tmp_path))]
        assert usual == ["rocm", "rocm-7.10.0", "rocm-7.2.0"]
        check(stand_in_gpu, "Relu", IMAGE)
    assert library.calls["miopenActivationForward"] == 1


def test_a_file_that_does_not_load_is_passed_over(stand_in_gpu, tmp_path, monkeypatch):
    library = stand_in_gpu.stand_ins["dnn"]
    (tmp_path / "broken.so").write_text("not a library")
    paths = [str(tmp_path / "broken.so"), "libm.so.6", str(library.path)]
    monkeypatch.setattr(LOADERS[stand_in_gpu.device_type], "_paths", lambda: paths)
    check(stand_in_gpu, "Relu", IMAGE)
    assert library.calls[f"{library.prefix}ActivationForward"] == 1


def test_without_the_library_other_engines_serve_and_naming_it_gives_the_remedy(gpu, monkeypatch):
    monkeypatch.setattr(LOADERS[gpu.device_type], "_paths", lambda: ["libabsent.so.1"])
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
    assert output.split() == ["16", "False", "False"]
