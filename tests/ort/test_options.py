"""What a session's options do to its model, and what the session then says of that model."""

import copy
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock
from opdock import ort
from ort.side_by_side import (
    CPU,
    RUNTIMES,
    TWO_WAYS,
    ZETA,
    X,
    assert_alike,
    errors_of,
    options_of,
    parsed,
    written,
)

WEIGHTED = """g (float[2] x, float[2] w) => (float[2] y)
    <float[2] w = {1, 2}, float[2] c = {10, 20}> { t = Add(x, w)  y = Add(t, c) }"""
ZERO, FIVES = {"x": np.zeros(2, np.float32)}, np.float32([5, 5])


def described(arguments):
    return [(each.name, each.type, each.shape, str(each)) for each in arguments]


@pytest.mark.parametrize(
    ("stated", "nodes"),
    [
        ("y", "y = Transpose(x)"),
        ("y", "y = Shape(x)"),
        ("y", "y = NonZero(x)"),
        ("y", "y = SequenceConstruct(x)"),
        ("float[] y", "y = ReduceSum<keepdims = 0>(x)"),
        ("float[?,?] y", "y = Relu(x)"),
        ("float[a,b] y", "y = Relu(x)"),
        ("float[?,?] y", "y = Concat<axis = 0>(x, x)"),
        ("float[?,?] y", "y = Concat<axis = 1>(x, x)"),
        ("float[5,7] y", "y = Relu(x)"),
        ("seq(map(int64, float)) y", "y = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(x)"),
    ],
)
def test_an_outputs_shape_is_completed_by_inference(stated, nodes):
    model = written(f"g (float[n,2] x) => ({stated}) {{ {nodes} }}")
    assert_alike(lambda rt: described(rt.InferenceSession(model, options_of(rt)).get_outputs()))


def test_an_output_keeps_a_stated_rank_that_is_wrong():
    model = written("g (float[n,2] x) => (float[m] y) { y = Relu(x) }")
    assert ort.InferenceSession(model).get_outputs()[0].shape == ["m"]


def test_no_size_is_inferred_from_a_weight_that_a_run_may_override():
    model = written("""g (float[6] x, int64[2] s) => (float[?,?] y) <int64[2] s = {2, 3}>
        { y = Reshape(x, s) }""")
    assert ort.InferenceSession(model).get_outputs()[0].shape == [None, None]


@pytest.mark.parametrize("version", [None, 0, 7])
def test_the_metadata_is_the_files(version):
    proto = parsed(WEIGHTED)
    proto.producer_name, proto.domain, proto.doc_string = "maker", "com.acme", "Of the model"
    proto.graph.doc_string = "Of the graph"
    proto.metadata_props.add(key="voice", value="alto")
    if version is not None:
        proto.model_version = version

    def program(runtime):
        meta = runtime.InferenceSession(
            proto.SerializeToString(), options_of(runtime)
        ).get_modelmeta()
        return [getattr(meta, n) for n in dir(onnxruntime.ModelMetadata) if not n.startswith("_")]

    assert_alike(program)


def test_an_overridable_initializer_is_listed_and_can_be_fed():
    def program(runtime):
        session = runtime.InferenceSession(written(WEIGHTED), options_of(runtime))
        runs = [session.run(None, ZERO | more) for more in ({}, {"w": FIVES}, {})]
        return described(session.get_inputs() + session.get_overridable_initializers()), runs

    assert_alike(program)


@pytest.mark.parametrize(("way", "key"), [("name", "n"), ("denotation", "data_batch")])
def test_a_free_dimension_can_be_fixed(way, key):
    proto = onnx.load_from_string(TWO_WAYS)
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def program(runtime):
        options = options_of(runtime)
        getattr(options, f"add_free_dimension_override_by_{way}")(key, 2)
        session = runtime.InferenceSession(proto.SerializeToString(), options)
        with pytest.raises(errors_of(runtime).InvalidArgument):
            session.run(None, {"x": X[:1]})
        return described(session.get_inputs() + session.get_outputs()), session.run(None, {"x": X})

    assert assert_alike(program)[0][-1][2] == [2, 2]


@pytest.mark.parametrize(("name", "result"), [("c", [6, 7]), ("w", [15, 25]), ("other", [11, 22])])
def test_an_added_initializer_takes_the_place_of_a_weight(name, result):
    def program(runtime):
        options, value = options_of(runtime), runtime.OrtValue.ortvalue_from_numpy(FIVES)
        options.add_initializer(name, value)
        return runtime.InferenceSession(written(WEIGHTED), options).run(None, ZERO)

    assert assert_alike(program)[0].tolist() == result


@pytest.fixture
def split(tmp_path):
    """The bytes of a model whose one weight is in a file, and that file."""
    proto = parsed("g (float[2] x) => (float[2] y) { y = Add(x, c) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10, 20]), "c"))
    path = tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path.read_bytes(), tmp_path / "weights"


@pytest.mark.parametrize("way", ["values", "files", "folder"])
def test_the_weights_of_a_model_in_memory_can_be_supplied(split, way):
    model, file = split
    content = file.read_bytes()

    def program(runtime):
        options, value = options_of(runtime), runtime.OrtValue.ortvalue_from_numpy(FIVES)
        if way == "values":
            options.add_external_initializers(["c"], [value])
        elif way == "files":
            options.add_external_initializers_from_files_in_memory(["weights"], [content], [8])
        else:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(file.parent))
        return runtime.InferenceSession(model, options).run(None, ZERO)

    assert assert_alike(program)[0].tolist() == ([5, 5] if way == "values" else [10, 20])


@pytest.mark.parametrize(("name", "array"), [("other", FIVES), ("c", X), ("c", np.int32([1, 2]))])
def test_a_supplied_weight_that_does_not_fit_is_refused(split, name, array):
    options = ort.SessionOptions()
    options.add_external_initializers([name], [ort.OrtValue.ortvalue_from_numpy(array)])
    with pytest.raises(errors_of(ort).Fail, match=r"weight 'c'.*Supply"):
        ort.InferenceSession(split[0], options)


def test_the_saved_model_gives_the_same_results_on_onnx_runtime(tmp_path):
    options = options_of(ort, optimized_model_filepath=str(path := tmp_path / "saved.onnx"))
    options.add_initializer("c", ort.OrtValue.ortvalue_from_numpy(FIVES))
    ort.InferenceSession(written(WEIGHTED), options)
    saved = onnxruntime.InferenceSession(path, options_of(onnxruntime))
    assert saved.run(None, ZERO)[0].tolist() == [6, 7]
    with pytest.raises(opdock.ArgumentError, match="format ORT"):
        ort.InferenceSession(TWO_WAYS, options_of(ort, optimized_model_filepath=tmp_path / "a.ort"))


def test_a_copy_of_a_session_keeps_what_its_options_did(zeta):
    options = options_of(ort, intra_op_num_threads=-1)
    options.add_initializer("c", ort.OrtValue.ortvalue_from_numpy(FIVES, "zeta"))
    session = ort.InferenceSession(written(WEIGHTED), options)
    for again in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session), copy.copy(session)):
        assert again.run(None, ZERO)[0].tolist() == [6, 7]
        assert again.get_session_options().intra_op_num_threads == -1
        assert again.get_overridable_initializers() == session.get_overridable_initializers()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_session_keeps_its_options_as_they_were(runtime):
    options = options_of(runtime, intra_op_num_threads=1)
    options.add_session_config_entry("key", "first")
    session = runtime.InferenceSession(TWO_WAYS, options)
    options.intra_op_num_threads = 2
    options.add_session_config_entry("key", "second")
    kept = session.get_session_options()
    assert (kept.intra_op_num_threads, kept.get_session_config_entry("key")) == (1, "first")


def test_the_real_packages_options_are_read_too():
    session = ort.InferenceSession(TWO_WAYS, options_of(onnxruntime, intra_op_num_threads=1))
    assert session._session._target.threads == 1
    assert len(session.run(None, {"x": X}, onnxruntime.RunOptions())) == 2


def test_a_session_without_threads_of_its_own_takes_the_global_count(monkeypatch):
    monkeypatch.setattr("opdock.ort._environment._global_threads", 0)
    ort.set_global_thread_pool_sizes(3, 1)
    made = (options_of(ort, use_per_session_threads=own) for own in (True, False))
    assert [ort.InferenceSession(TWO_WAYS, o)._session._target.threads for o in made] == [None, 3]


def test_set_providers_moves_the_model_or_leaves_it_as_it_was(zeta):
    session = ort.InferenceSession(TWO_WAYS)
    session.set_providers([ZETA], [{"device_id": 1}])
    with pytest.raises(opdock.DeviceUnavailableError):
        session.set_providers([(ZETA, {"device_id": 99})])
    assert session.get_provider_options() == {ZETA: {"device_id": "1"}}
    assert session.run(["z"], {"x": X})[0].tolist() == (-X).tolist()
    assert (zeta.uploads, zeta.downloads) == (1, 1)
    assert [(m.name, m.device_id) for m in session.get_input_memory_infos()] == [("Zeta", 1)]
    session.set_providers()
    assert session.get_providers() == [CPU]


def test_the_options_can_choose_the_provider(zeta):
    by_name, by_device, by_policy, alone = (ort.SessionOptions() for _ in range(4))
    by_name.add_provider(ZETA, {"device_id": "1"})
    by_device.add_provider_for_devices(
        [d for d in ort.get_ep_devices() if d.ep_name == ZETA][1:], {}
    )
    by_policy.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
    alone.add_provider(ZETA, {})
    alone.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    made = [ort.InferenceSession(TWO_WAYS, o) for o in (by_name, by_device, by_policy, alone)]
    second = {ZETA: {"device_id": "1"}, CPU: {}}
    assert [session.get_provider_options() for session in made[:2]] == [second, second]
    assert [made[2].get_providers()[1:], made[3].get_providers()] == [[CPU], [ZETA]]


def test_the_assignment_says_which_provider_runs_each_node(zeta):
    model = written("g (float[n,2] x) => (float[n,2] z) { [a] y = Relu(x)  [b] z = Cos(y) }")
    with pytest.warns(UserWarning, match="Cos"):
        session = ort.InferenceSession(model, providers=[ZETA, CPU])
    parts = session.get_provider_graph_assignment_info()
    found = [(part.ep_name, n.name, n.op_type) for part in parts for n in part.get_nodes()]
    assert found == [(ZETA, "a", "Relu"), (CPU, "b", "Cos")]
