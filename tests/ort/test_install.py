"""What `install()` gives a process, and the processes that it starts."""

import subprocess
import sys
import textwrap

import pytest

from ort.side_by_side import written

#: Hides the real package, and its entry in the list of what is installed, from a new process.
WITHOUT_THE_REAL_ONE = """
import os
listdir = os.listdir

def hiding(path="."):
    is_site = str(path).endswith("site-packages")
    return [name for name in listdir(path) if not (is_site and name.startswith("onnxruntime"))]

import importlib._bootstrap_external as machinery, sys
os.listdir = machinery._os.listdir = hiding
sys.path_importer_cache.clear()
"""


@pytest.fixture
def without_the_real_one(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_THE_REAL_ONE)


def test_install_serves_every_form_of_import(run_python):
    program = """
        import importlib.util, sys
        import opdock
        opdock.ort.install()
        opdock.ort.install()
        import onnxruntime, onnxruntime.backend
        import onnxruntime.capi.onnxruntime_pybind11_state as state
        from onnxruntime import InferenceSession, backend
        from onnxruntime.capi import _pybind_state as native
        from onnxruntime.capi._pybind_state import Fail, OrtValue, get_available_providers
        from onnxruntime.capi.build_and_package_info import cuda_version
        from onnxruntime.capi.onnxruntime_inference_collection import IOBinding, Session
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NodeArg
        print(onnxruntime is opdock.ort, InferenceSession is opdock.ort.InferenceSession)
        print(InvalidArgument is state.InvalidArgument is opdock.ArgumentError, Fail is state.Fail)
        print(importlib.util.find_spec("onnxruntime").name, onnxruntime.__version__[:2])
        print(any("onnxruntime/capi" in line for line in open("/proc/self/maps")))
    """
    assert run_python(program).split() == [*["True"] * 4, "opdock.ort", "1.", "False"]


def test_install_warns_if_it_comes_too_late(run_python):
    program = """
        import warnings, onnxruntime as real, opdock.ort
        with warnings.catch_warnings(record=True) as caught:
            opdock.ort.install()
        import onnxruntime
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits as pack
        print(onnxruntime is opdock.ort, pack is real.capi._pybind_state.quantize_matmul_4bits)
        print(caught[0].message)
    """
    assert run_python(program).startswith("True True\nonnxruntime is already imported")


@pytest.mark.usefixtures("without_the_real_one")
def test_a_library_finds_the_package_and_its_version_where_the_real_one_is_absent(run_python):
    program = """
        import importlib.metadata as metadata, importlib.util, opdock.ort
        print(importlib.util.find_spec("onnxruntime"))
        print(list(metadata.distributions(name="onnxruntime")))
        opdock.ort.install()
        print(metadata.version("onnxruntime") == opdock.ort.__version__)
        print(importlib.util.find_spec("onnxruntime.quantization"), hasattr(opdock.ort, "tools"))
        print("onnxruntime" in [each.name for each in metadata.distributions()])
    """
    assert run_python(program).split() == ["None", "[]", "True", "None", "False", "False"]


@pytest.mark.slow
def test_the_real_packages_tools_work_on_opdock(run_python, tmp_path):
    model = written("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }")
    (tmp_path / "bare.onnx").write_bytes(model)
    program = """
        import logging, sys, numpy as np, onnx, opdock.ort
        if {on_opdock}:
            opdock.ort.install()
        logging.disable()
        import onnxruntime
        from onnxruntime import quantization
        from onnxruntime.datasets import get_example
        from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
        from onnxruntime.transformers.float16 import convert_float_to_float16

        random, model = np.random.default_rng(0), onnx.load("bare.onnx")
        del model.opset_import[1:]
        weight, x = random.standard_normal((2, 64, 64), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        onnx.save(model, "model.onnx")

        class Reader(quantization.CalibrationDataReader):
            feeds = iter([{{"x": x}}])
            def get_next(self):
                return next(self.feeds, None)

        quantization.quant_pre_process("model.onnx", "ready.onnx", skip_symbolic_shape=True)
        quantization.quantize_static("ready.onnx", "static.onnx", Reader())
        scales = [t for t in onnx.load("static.onnx").graph.initializer if "scale" in t.name]
        print(sorted((t.name, f"{{onnx.numpy_helper.to_array(t):.4f}}") for t in scales))
        quantization.quantize_dynamic("model.onnx", "dynamic.onnx")
        packer = MatMulBnb4Quantizer(onnx.load("model.onnx"), 1, 32)
        packer.process()
        print([t.raw_data.hex() for t in packer.model.model.graph.initializer])
        halved = convert_float_to_float16(model, keep_io_types=True)
        print([n.op_type for n in halved.graph.node])
        for path in ("static.onnx", "dynamic.onnx"):
            (y,) = onnxruntime.InferenceSession(path).run(None, {{"x": x}})
            print(np.corrcoef(y.ravel(), (x @ weight).ravel())[0, 1] > 0.99)
        print(onnxruntime.InferenceSession(get_example("sigmoid.onnx")).get_outputs()[0])
        assert (onnxruntime is opdock.ort) == {on_opdock}
    """
    ours, theirs = (run_python(program.format(on_opdock=each)) for each in (True, False))
    assert ours == theirs
    assert "True\nTrue\n" in ours


ASK = """
    import importlib.metadata

    def ask():
        version = importlib.metadata.version("onnxruntime")
        import onnxruntime.capi.onnxruntime_pybind11_state
        return onnxruntime.__name__, version == onnxruntime.__version__
"""


@pytest.mark.parametrize("real_one", [True, False])
def test_the_processes_that_a_program_starts_can_get_it_too(
    request, run_python, tmp_path, real_one
):
    if not real_one:
        request.getfixturevalue("without_the_real_one")
    (tmp_path / "asking.py").write_text(textwrap.dedent(ASK))
    program = """
        import multiprocessing, subprocess, sys, asking, opdock.ort
        opdock.ort.install(subprocesses=True)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(*pool.apply(asking.ask), flush=True)
        subprocess.run([sys.executable, "-W", "error", "-c", "import asking; print(*asking.ask())"])
    """
    assert run_python(program).split() == ["opdock.ort", "True"] * 2


def test_a_command_can_be_run_on_it_unmodified():
    def launch(*command):
        whole = [sys.executable, "-m", "opdock.ort", *command]
        done = subprocess.run(whole, capture_output=True, text=True)
        return done.returncode, (done.stdout + done.stderr).split(":")[0].strip()

    program = "import onnxruntime, sys; print(onnxruntime.__name__); sys.exit(3)"
    assert launch(sys.executable, "-c", program) == (3, "opdock.ort")
    assert launch("no-such-command") == (1, "Cannot run no-such-command")
    assert launch() == (1, "usage")
