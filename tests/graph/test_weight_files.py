"""Weights in files beside the model, and saving that loses nothing."""

import mmap
import os
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock
from onnx_suite import assert_all_same, parse
from opdock import ArgumentError, Graph, ModelError, Node, Session, Value
from small_models import ramp

X, W = ramp(512), ramp(512) ** 2


def layer(w=W):
    inputs = [Value("x", X.dtype, X.shape)]
    return Graph(
        [Node("Neg", ["x"], ["a"]), Node("Add", ["a", "w"], ["y"])], inputs, [Value("y")], {"w": w}
    )


def assert_computes(model, w=W):
    assert_all_same(Session(model, engine="NUMPY").run(None, {"x": X}), [w - X])


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    layer().save(path := tmp_path / "model" / "model.onnx", external_data=True)
    return path


def point_to(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def test_a_weight_file_is_mapped_read_only_and_onnx_runtime_reads_it(path):
    w = opdock.load(path).constants["w"]
    assert (is_mapped(w), w.flags.writeable) == (True, False)
    assert listing(path.parent) == ["model.onnx", "model.onnx.data"]
    assert_all_same(onnxruntime.InferenceSession(path).run(None, {"x": X}), [W - X])


def test_weights_may_lie_in_a_folder_below_at_any_offset(path):
    (path.parent / "weights").mkdir()
    (path.parent / "weights/w.bin").write_bytes(b"\0" + W.tobytes())
    point_to(path, location="weights/w.bin", offset=1)
    assert_all_same(Session(path).run(None, {"x": X}), [W - X])


def test_a_file_for_each_weight_does_not_use_up_the_file_descriptors(tmp_path):
    weights = {f"w{i}": np.float32([i]) for i in range(300)}
    Graph([], [], map(Value, weights), weights).save(path := tmp_path / "model.onnx")
    apart = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(onnx.load(path), path, **apart)
    found = opdock.load(path).constants
    assert [w.item() for w in found.values()] == list(range(300))
    assert 0 < sum(map(is_mapped, found.values())) <= 64


@pytest.mark.parametrize("how", ["up", "absolute", "link", "linked folder"])
def test_a_weight_path_cannot_leave_the_models_folder(path, tmp_path, how):
    (outside := tmp_path / "outside.bin").write_bytes(W.tobytes())
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "folder").symlink_to(tmp_path)
    ways = {"up": "../outside.bin", "absolute": outside, "link": "link.bin"}
    point_to(path, location=ways.get(how, "folder/outside.bin"))
    with pytest.raises(ModelError, match="leads out of the model's folder"):
        opdock.load(path)


@pytest.mark.parametrize("shared", [False, True])
def test_the_links_of_a_hugging_face_cache_are_followed(path, tmp_path, shared):
    repository = tmp_path / "hub/models--acme--layer"
    blobs, snapshot = repository / "blobs", repository / "snapshots/abc/onnx"
    for folder in (blobs, snapshot, tmp_path / "hub/blobs/12"):
        folder.mkdir(parents=True)
    for name, blob in (("model.onnx", "1111"), ("model.onnx.data", "2222")):
        (path.parent / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    if shared:
        (blobs / "2222").rename(tmp_path / "hub/blobs/12/1234")
        (blobs / "2222").symlink_to("../../blobs/12/1234")
    assert_computes(snapshot / "model.onnx")
    before = (blobs / "1111").read_bytes()
    layer(-W).save(snapshot / "model.onnx")
    assert (blobs / "1111").read_bytes() == before


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({"offset": 8}, "'w' takes the bytes 8 to 2,056 of model.onnx.data, which has 2,048"),
        ({"offset": -8}, "takes the bytes -8"),
        ({"length": 8}, "'w' needs 2048 bytes, not 8"),
        ({"offset": "eight"}, "damaged"),
        ({"location": "."}, "Not a plain file"),
        ({"location": "gone.bin"}, "gone.bin: No such file"),
    ],
)
def test_a_damaged_weight_file_is_explained(path, entries, problem):
    point_to(path, **entries)
    with pytest.raises(ModelError, match=problem):
        opdock.load(path)


def test_a_further_plan_is_refused_if_a_weight_file_has_changed(path):
    session = Session(path)
    os.utime(path.with_name("model.onnx.data"), (0, 0))
    with pytest.raises(ModelError, match=r"model\.onnx\.data has changed"):
        session.run(["a"], {"x": X})


def overwrite(file, how):
    before, content = file.stat(), file.read_bytes()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"" if how == "cut" else content[::-1])
    if how == "backdated":
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


every_change = pytest.mark.parametrize("how", ["cut", "other", "backdated"])


@every_change
@pytest.mark.parametrize("engine", ["NUMPY", "JIT,DEFAULT"])
def test_a_session_keeps_its_weights_wherever_the_model_has_them(tmp_path, how, engine):
    model = parse("""g (float[n, 4] x, bool c) => (float[n, 4] y, float[4, 4] w, float[4, 4] t) {
        t = Transpose(w)  a = MatMul(x, t)  b = local.Shifted(a)
        y = If(c) <then_branch = yes () => (float[n, 4] p) { p = Mul(b, v) },
                   else_branch = no () => (float[n, 4] q) { q = Neg(b) }> }
        <domain: "local", opset_import: ["": 21]>
        Shifted (a) => (b) { k = Constant<value = float[1] {0}>()  b = Add(a, k) }""")
    w, v, k = ramp(4, 4), ramp(4), ramp(4) ** 2
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    model.graph.node[-1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(v, "v"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(k))
    apart = {"location": "m.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **apart)
    assert (tmp_path / "m.data").stat().st_size == w.nbytes + v.nbytes + k.nbytes
    session = Session(tmp_path / "m.onnx", engine=f"{engine},GRAPH")
    overwrite(tmp_path / "m.data", how)
    for x in ramp(1, 4), ramp(9, 4):
        found = session.run(None, {"x": x, "c": np.array(True)})
        assert_all_same(found, [(x @ w.T + k) * v, w, w.T])


@every_change
@pytest.mark.parametrize("use", ["session", "further plan", "pickle", "prune", "save", "view"])
def test_a_graph_whose_weight_file_was_written_to_is_refused(path, how, use):
    graph = opdock.load(path)
    session, by_hand = Session(graph), layer(graph.constants["w"][::-1])
    overwrite(path.with_name("model.onnx.data"), how)
    uses = {
        "session": lambda: Session(graph),
        "further plan": lambda: session.run(["a", "y"], {"x": X}),
        "pickle": lambda: pickle.dumps(session),
        "prune": lambda: graph.prune(["a"]),
        "save": lambda: graph.save(path.with_name("copy.onnx")),
        "view": lambda: Session(by_hand),
    }
    with pytest.raises(ModelError, match=r"model\.onnx\.data has been written to"):
        uses[use]()
    assert_all_same(session.run(None, {"x": X}), [W - X])


def test_a_file_that_is_cut_while_it_is_read_is_refused(path, monkeypatch):
    def cut_and_read(*arguments, read=os.preadv):
        os.truncate(path.with_name("model.onnx.data"), 100)
        return read(*arguments)

    monkeypatch.setattr(os, "preadv", cut_and_read)
    with pytest.raises(ModelError, match="cut short since"):
        Session(path)


def test_a_weight_file_may_be_renamed_linked_or_protected(path):
    graph, file = opdock.load(path), path.with_name("model.onnx.data")
    file.chmod(0o400)
    assert_computes(graph)
    os.link(file, path.with_name("second"))
    assert_computes(graph)
    file.rename(path.with_name("moved"))
    assert_computes(layer(graph.constants["w"][::-1]), W[::-1])


def test_a_session_reads_once_what_it_needs_and_keeps_no_file_open(path, monkeypatch):
    proto = onnx.load(path, load_external_data=False)
    for name, count in ("tied", 512), ("unread", 256):
        proto.graph.initializer.append(proto.graph.initializer[0])
        copy = proto.graph.initializer[-1]
        copy.name, copy.dims[0], copy.external_data[-1].value = name, count, str(4 * count)
    proto.graph.node[0].input[0] = "tied"
    path.write_bytes(proto.SerializeToString())
    reads, read = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *given: reads.append(given[0]) or read(*given))
    session = Session(path)
    (descriptor,) = reads
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)
    assert not session.run(None, {"x": X})[0].any()


@pytest.mark.parametrize("external_data", [False, True])
def test_saving_over_the_file_that_a_graph_came_from_loses_nothing(path, external_data):
    path.chmod(0o640)
    graph = opdock.load(path)
    for _ in range(3):
        opdock.load(path).save(path, external_data=external_data)
        assert len(listing(path.parent)) == 1 + external_data
        assert_computes(path)
    layer(-W).save(path, external_data=external_data)
    assert_computes(graph)
    assert_computes(path, -W)
    assert {each.stat().st_mode & 0o777 for each in path.parent.iterdir()} == {0o640}


def test_saving_leaves_a_weight_file_that_another_model_needs(path):
    (backup := path.with_name("backup.onnx")).write_bytes(path.read_bytes())
    layer(-W).save(path, external_data=True)
    assert_computes(backup)
    assert_computes(path, -W)


@pytest.mark.parametrize("failing_call", [1, 2])
def test_a_save_that_fails_leaves_what_was_there(path, monkeypatch, failing_call):
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_call:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ArgumentError, match="No space left on device"):
        layer(-W).save(path, external_data=True)
    assert listing(path.parent) == ["model.onnx", "model.onnx.data"]
    assert_computes(path)


def test_saving_over_a_model_works_where_files_have_no_modes(path, monkeypatch):
    def chmod(*arguments, **keywords):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", chmod)
    layer(-W).save(path, external_data=True)
    assert_computes(path, -W)


def test_a_wrong_destination_is_explained(tmp_path):
    wrong = {tmp_path: "plain file", tmp_path / "a/b": "no folder", 3: "path"}
    for where, problem in (wrong | {tmp_path / ("a" * 300): "too long"}).items():
        with pytest.raises(ArgumentError, match=problem):
            layer().save(where)


@pytest.mark.slow
def test_a_model_of_over_2_gb_is_saved_loaded_and_run(tmp_path):
    table = np.zeros((2**19 + 1, 1024), np.float32)
    table[-1], path = 7, tmp_path / "large.onnx"
    nodes = [Node("Gather", ["table", "row"], ["found"]), Node("Add", ["found", "w"], ["y"])]
    inputs, w = [Value("row", np.dtype("int64"), ())], ramp(1024)
    graph = Graph(nodes, inputs, [Value("y")], {"table": table, "w": w})
    with pytest.raises(ArgumentError, match="external_data=True"):
        graph.save(path, external_data=False)
    try:
        graph.save(path)
        assert path.with_name("large.onnx.data").stat().st_size > 2**31
        onnx.checker.check_model(path, full_check=True)
        assert is_mapped(opdock.load(path).constants["table"])
        for make in (Session, onnxruntime.InferenceSession):
            assert_all_same(make(path).run(None, {"row": np.array(2**19)}), [w + 7])
    finally:
        path.with_name("large.onnx.data").unlink(missing_ok=True)
