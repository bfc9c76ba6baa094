"""LoRA adapters, and their files, which each runtime must read as the other writes them."""

import itertools

import numpy as np
import pytest

import opdock
from opdock import ort
from ort.side_by_side import RUNTIMES, X, assert_alike, options_of, plain, written

PARAMETERS = {"a": np.float32([[1], [2]]), "b": np.float32([[3, 4]])}
ADAPTED = written("""g (float[n,2] x, float[2,r] a, float[r,2] b) => (float[n,2] y)
    <float[2,0] a = {}, float[0,2] b = {}> { t = MatMul(x, a)  u = MatMul(t, b)  y = Add(x, u) }""")


def export(runtime, path, parameters):
    adapter = runtime.AdapterFormat()
    adapter.set_adapter_version(3)
    adapter.set_parameters(
        {k: runtime.OrtValue.ortvalue_from_numpy(x) for k, x in parameters.items()}
    )
    adapter.export_adapter(str(path))
    return str(path)


@pytest.mark.parametrize(("writer", "reader"), list(itertools.product(RUNTIMES, repeat=2)))
def test_a_file_is_read_as_it_was_written(tmp_path, writer, reader):
    parameters = PARAMETERS | {"größe": np.int8([1, 2, 3]), "alpha": np.float16([0.5])}
    adapter = reader.AdapterFormat.read_adapter(export(writer, tmp_path / "file", parameters))
    found = {name: plain(value.numpy()) for name, value in adapter.get_parameters().items()}
    assert found == {name: plain(array) for name, array in parameters.items()}
    versions = adapter.get_format_version, adapter.get_adapter_version, adapter.get_model_version
    assert [get() for get in versions] == [1, 3, 0]


def test_an_adapter_changes_only_the_runs_that_it_is_active_in(tmp_path):
    def program(runtime):
        adapter, options = runtime.LoraAdapter(), runtime.RunOptions()
        adapter.Load(export(runtime, tmp_path / runtime.__name__, PARAMETERS))
        options.add_active_adapter(adapter)
        session = runtime.InferenceSession(ADAPTED, options_of(runtime))
        return [session.run(None, {"x": X}, each)[0] for each in (options, None)]

    assert plain(assert_alike(program)) == plain([X + X @ PARAMETERS["a"] @ PARAMETERS["b"], X])


def test_a_file_that_is_absent_or_cut_short_is_refused(tmp_path):
    with pytest.raises(opdock.ArgumentError, match="Check the path"):
        ort.LoraAdapter().Load(path := tmp_path / "file")
    export(ort, path, PARAMETERS)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(opdock.ArgumentError, match="not an adapter's file"):
            ort.LoraAdapter().Load(path)
