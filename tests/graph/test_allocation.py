"""A tiny model that asks for terabytes is refused before anything is allocated."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import opdock
from onnx_suite import floats, parse
from opdock_core import _host
from small_models import model, node

# More than any machine has, and than a process can map: a missing check cannot do harm.
N = 1 << 48
WEIGHTS = f"""
    int64 n = {{{N}}}, int64 zero = {{0}}, int64 one = {{1}}, float[2] pair = {{0, 1}},
    int64[3] shape = {{1, 1, {N}}}, int64[6] pads = {{0, 0, 0, 0, 0, {N}}},
    float[3] scales = {{1, 1, 1e15}}, float[1,1,1] w = {{1}}, float[1,1,2] w2 = {{1, 1}},
    int64[3] row = {{1, 1, 65536}}, int64[3] column = {{1, 65536, 1}}
"""
GREEDY = [
    "y = ConstantOfShape(shape)",
    "y = Expand(x, shape)",
    "e = Expand(x, shape) y = ReduceSum(e)",
    "y = Tile(x, shape)",
    "y = Range(zero, n, one)",
    "y = Pad(x, pads)",
    'y = Pad<mode="edge">(x, pads)',
    "y = CenterCropPad(x, shape)",
    "y = Resize(x, , scales)",
    "y = Resize(x, , , shape)",
    "y = OneHot(zero, n, pair)",
    "y = HannWindow(n)",
    "y = DFT(x, n, one)",
    f"y = RandomNormal<shape=[{N}]>()",
    f"y = Conv<pads=[0, {N}]>(x, w)",
    f"y = ConvTranspose<dilations=[{N}]>(x, w2)",
    f"y = MaxPool<kernel_shape=[{N}], pads=[{N}, {N}]>(x)",
    "y = Loop<body = b (i, c) => (c, x) {}>(n, )",
]


def greedy(nodes):
    return parse(f"m (float[1,1,1] x) => (y) <{WEIGHTS}> {{ {nodes} }}")


def run(proto, engine=None):
    return opdock.Session(proto, engine=engine).run(None, {"x": np.ones((1, 1, 1), np.float32)})


@pytest.mark.parametrize("engine", ["NUMPY,DEFAULT", None])
@pytest.mark.parametrize("nodes", GREEDY)
def test_an_absurd_size_is_refused_by_default(nodes, engine):
    with pytest.raises(opdock.OutOfMemoryError, match="OPDOCK_MAX_BYTES"):
        run(greedy(nodes), engine)


@pytest.mark.parametrize("engine", ["NUMPY,DEFAULT", None])
@pytest.mark.parametrize(
    "nodes",
    [
        "a = Expand(x, row) b = Expand(x, column) y = Add(a, b)",
        "a = Expand(x, row) b = Expand(x, column) y = MatMul(b, a)",
        "a = Expand(x, row) y = Loop<body = b (i, c) => (c, a) {}>(, )",
        "a = Expand(x, row) s = SequenceEmpty() "
        "y = Loop<body = b (i, c, t) => (c, u) { u = SequenceInsert(t, a) }>(, , s)",
    ],
)
def test_growth_by_broadcasting_or_by_looping_meets_the_limit(monkeypatch, nodes, engine):
    monkeypatch.setenv("OPDOCK_MAX_BYTES", "4M")
    with pytest.raises(opdock.OutOfMemoryError, match="OPDOCK_MAX_BYTES allows 4,194,304"):
        run(greedy(nodes), engine)


def test_a_stride_beyond_64_bits_never_reaches_generated_code():
    with pytest.raises(opdock.OutOfMemoryError, match="64 bits"):
        x = np.ones((1, 4, 3, 3), np.float32)
        opdock.Functional.Conv(x, x[:, :, :1, :1], strides=[1 << 62] * 2, engine="JIT")


def test_a_huge_sparse_weight_is_refused():
    proto = model([node("Relu", "w", "y")], {}, "y")
    parts = (numpy_helper.from_array(x, "w") for x in (floats(1), np.array([0])))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [N]))
    with pytest.raises(opdock.OutOfMemoryError, match="sparse weight 'w'"):
        opdock.load(proto)


def test_a_huge_number_of_outputs_is_refused():
    with pytest.raises(opdock.OpdockError, match="num_outputs"):
        run(greedy(f"y = Split<num_outputs={N}>(x)"))
    with pytest.raises(opdock.OutOfMemoryError, match="outputs of Split"):
        opdock.Functional.Split(floats(1, 2), num_outputs=N)


def test_the_limit_is_exact_and_a_bad_one_is_explained(monkeypatch):
    monkeypatch.setenv("OPDOCK_MAX_BYTES", "2m")
    assert opdock.empty(2 << 20, "uint8", "cpu").nbytes == 2 << 20
    with pytest.raises(opdock.OutOfMemoryError, match="2,097,153 bytes"):
        opdock.empty((2 << 20) + 1, "uint8", "cpu")
    monkeypatch.setenv("OPDOCK_MAX_BYTES", "lots")
    with pytest.raises(opdock.ArgumentError, match="OPDOCK_MAX_BYTES is 'lots'"):
        opdock.Session(greedy("y = Relu(x)"))


def test_a_containers_limit_counts_and_its_cached_files_are_free(monkeypatch, tmp_path):
    files = {"max": "9000", "current": "8000", "stat": "active_file 200\ninactive_file 30"}
    for name, text in files.items():
        (tmp_path / f"memory.{name}").write_text(text)
    monkeypatch.setattr(_host, "_until_look", 0)
    monkeypatch.setattr(_host, "_CGROUPS", [(tmp_path, *_host._CGROUPS[0][1:])])
    with pytest.raises(opdock.OutOfMemoryError, match="free is 1,230"):
        opdock.empty(1 << 30, "uint8", "cpu")


def test_values_that_each_fit_are_refused_once_the_free_memory_is_used_up(monkeypatch):
    free = iter(range(100 << 20, 0, -16 << 20))
    monkeypatch.setattr(_host, "free_bytes", lambda: next(free))
    monkeypatch.setattr(_host, "_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(_host, "_until_look", 0)
    nodes = [node("Neg", f"x{i}", f"x{i + 1}") for i in range(10)]
    session = opdock.Session(model(nodes, {"x0": ("int64", [2 << 20])}, "x10"), engine="NUMPY")
    with pytest.raises(opdock.OutOfMemoryError, match="node 'x7'"):
        session.run(None, {"x0": np.zeros(2 << 20, np.int64)})


def test_a_cap_on_the_process_gives_the_same_error_and_ctrl_c_stops_an_endless_loop(
    run_python, tmp_path
):
    cases = [
        "y = Expand(x, big)",
        "y = Tile(x, big)",
        "y = Loop<body=b (i, c, a) => (c, a) {}>(, , x)",
    ]
    for index, nodes in enumerate(cases):
        proto = parse(f"m (float[1] x) => (y) <int64[1] big = {{{1 << 30}}}> {{ {nodes} }}")
        (tmp_path / f"{index}.onnx").write_bytes(proto.SerializeToString())
    program = """
        import os, resource, signal, threading, opdock
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        for path, engine in [("0.onnx", "JIT"), ("0.onnx", "NUMPY"), ("1.onnx", "NUMPY")]:
            try:
                opdock.Session(path, engine=engine).run(None, {"x": [1.0]})
            except opdock.OutOfMemoryError:
                print("refused")
        session = opdock.Session("2.onnx")
        try:
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            session.run(None, {"x": [1.0]})
        except KeyboardInterrupt:
            print("stopped")
    """
    printed = run_python(program, OPDOCK_MAX_BYTES="1T", OPENBLAS_NUM_THREADS="1")
    assert printed.split() == ["refused"] * 3 + ["stopped"]
