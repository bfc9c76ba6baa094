"""A plan that one session has stored serves the next, and never once it is out of date."""

import json
import os
import pickle
import shutil
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import opdock
from onnx_suite import parse
from opdock import CPU, ort
from opdock import Functional as F
from opdock._cli import main
from opdock_graph import caching
from opdock_graph._session.source import Source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="plans are stored on Linux")

DIGITS = Path(__file__).parents[2] / "examples/digits"
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((3, 40), np.float32), RANDOM.standard_normal((40, 30), np.float32)


@pytest.fixture(autouse=True)
def plans(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("OPDOCK_STORE_PLANS", raising=False)
    # An earlier test's registration that was undone must not count as the program's own.
    monkeypatch.setattr(opdock.registry._store, "state", opdock.Registry()._store.state)
    return tmp_path / "cache/plans"


@pytest.fixture
def planned(monkeypatch):
    """Has an item for each time that a model is planned."""
    calls, plan = [], Source.plan
    monkeypatch.setattr(Source, "plan", lambda *given: calls.append(1) or plan(*given))
    return calls


def save(path, w=W, **options):
    graph = opdock.trace(lambda x: F.Relu(x @ w), x=("float32", ["n", 40]))
    graph.save(path, **options)
    return path


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "dense.onnx")


def answer(model, x=X, **options):
    return opdock.Session(model, **options).run(None, {"x": x})[0]


def assert_dense(y, w=W, x=X):
    np.testing.assert_allclose(y, np.maximum(x @ w, 0), 1e-5, 1e-5)


def replace_in_place(path, old, new):
    """Keep the file's inode, size and time of writing."""
    before, content = path.stat(), path.read_bytes()
    assert old in content and len(old) == len(new)
    with path.open("r+b") as file:
        file.write(content.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("read", [str, Path.read_bytes, opdock.load])
def test_the_second_session_is_not_planned_and_gives_the_same_bits(path, planned, read):
    cold, warm = answer(read(path)), answer(read(path))
    assert_dense(cold)
    assert (cold.tobytes(), len(planned)) == (warm.tobytes(), 1)


def test_a_stored_plan_serves_other_sizes_and_a_copy_of_the_file(path, planned, tmp_path):
    answer(path)
    more = np.tile(X, (9, 1))
    assert_dense(answer(shutil.copy(path, tmp_path / "copy.onnx"), more), x=more)
    assert len(planned) == 1


FOREST = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g (float[n, 40] x) => (c, p) {
    c, scores = ai.onnx.ml.TreeEnsembleClassifier <
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [7, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0],
        class_nodeids = [1, 2], class_ids = [0, 1], class_weights = [1.0, 1.0],
        classlabels_strings = ["low", "high"]> (x)
    p = ai.onnx.ml.ZipMap <classlabels_strings = ["low", "high"]> (scores)
}"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="elsewhere LLVM links the code")
@pytest.mark.parametrize("kind", ["digits", "forest"])
@pytest.mark.slow
def test_a_warm_start_imports_neither_onnx_nor_llvm_nor_the_planner(kind, tmp_path, run_python):
    onnx.save(onnx.parser.parse_model(FOREST), tmp_path / "forest.onnx")
    shutil.copy(DIGITS / "digits.onnx", tmp_path)
    np.savez(tmp_path / "forest.npz", x=X)
    np.savez(tmp_path / "digits.npz", image=np.load(DIGITS / "held_out.npy"))
    program = f"""
        import sys, numpy, opdock.ort as ort
        session = ort.InferenceSession("{kind}.onnx")
        results = session.run(None, dict(numpy.load("{kind}.npz")))
        print([getattr(x, "tolist", lambda: x)() for x in results], session.get_outputs())
        heavy = "onnx", "google.protobuf", "llvmlite", "opdock_graph._planning"
        heavy += ("opdock_kernel._frontend",)
        print([name for name in heavy if name in sys.modules])
    """
    (cold, first), (warm, second) = (run_python(program).splitlines() for _ in range(2))
    assert "google.protobuf" in first
    assert (warm, second) == (cold, "[]")


@pytest.mark.parametrize("external_data", [False, True])
def test_a_weight_that_is_changed_in_place_gives_the_new_answer(tmp_path, planned, external_data):
    path = save(tmp_path / "dense.onnx", external_data=external_data)
    answer(path), answer(path)
    assert len(planned) == 1
    (holder,) = (x for x in tmp_path.glob("dense*") if W.tobytes() in x.read_bytes())
    replace_in_place(holder, W.tobytes(), (-W).tobytes())
    assert_dense(answer(path), -W)


def test_models_that_differ_only_in_their_weight_files_each_keep_a_plan(tmp_path, planned):
    for folder, w in ("a", W), ("b", -W):
        (tmp_path / folder).mkdir()
        save(tmp_path / folder / "dense.onnx", w, external_data=True)
    for folder, w in [("a", W), ("b", -W)] * 2:
        assert_dense(answer(tmp_path / folder / "dense.onnx"), w)
    assert len(planned) == 2


PLUGIN = """
import opdock
from acme_settings import SHIFT

@opdock.hookimpl
def opdock_register_ops(registry):
    @registry.op("acme.Scale")
    def scale(x):
        return x * 2.0 + SHIFT

@opdock.hookimpl
def opdock_register_kernels(registry, device_type):
    registry.kernel("Neg", opdock.CPU, engine="ACME")(lambda x: x + 100)
"""
RUN = """
    import numpy, opdock
    session = opdock.Session("model.onnx")
    print(*session.run(None, {"x": numpy.float32([1])})[0], session._plan.is_restored)
"""


def install(folder):
    (folder / "acme.py").write_text(PLUGIN)
    (folder / "acme_settings.py").write_text("SHIFT = 0.0")
    (info := folder / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opdock]\nacme = acme\n")


@pytest.mark.slow
def test_a_plugin_that_is_installed_or_removed_gives_the_new_answer(tmp_path, run_python):
    onnx.save(parse("g (float[1] x) => (y) { y = Neg(x) }"), tmp_path / "model.onnx")
    assert run_python(RUN) == "-1.0 False\n"
    install(tmp_path)
    assert [run_python(RUN) for _ in range(2)] == ["101.0 False\n", "101.0 True\n"]
    shutil.rmtree(tmp_path / "acme-1.0.dist-info")
    assert run_python(RUN) == "-1.0 True\n"


@pytest.fixture
def scaling(tmp_path, monkeypatch):
    """Python itself would take its bytecode for that of an edit with the same size and time."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    text = '<ir_version: 10, opset_import: ["": 21, "acme": 1]> g (float[1] x) => (y) '
    onnx.save(onnx.parser.parse_model(text + "{ y = acme.Scale(x) }"), tmp_path / "model.onnx")
    install(tmp_path)


@pytest.mark.slow
def test_an_edit_of_a_plugin_or_of_what_it_imports_gives_the_new_answer(
    scaling, tmp_path, run_python
):
    assert [run_python(RUN) for _ in range(2)] == ["2.0 False\n", "2.0 True\n"]
    replace_in_place(tmp_path / "acme.py", b"2.0", b"3.0")
    assert run_python(RUN) == "3.0 False\n"
    replace_in_place(tmp_path / "acme_settings.py", b"0.0", b"5.0")
    assert run_python(RUN) == "8.0 False\n"
    replace_in_place(tmp_path / "acme.py", b"3.0", b"3.0")
    assert run_python(RUN) == "8.0 True\n"


@pytest.mark.slow
def test_a_plan_of_code_that_was_edited_since_its_import_is_not_stored(scaling, run_python):
    edit = """
    import opdock, pathlib
    opdock.registry.list_plugins()
    pathlib.Path("acme_settings.py").write_text("SHIFT = 5.0")
    """
    assert run_python(textwrap.dedent(edit) + textwrap.dedent(RUN)) == "2.0 False\n"
    assert run_python(RUN) == "7.0 False\n"


@pytest.mark.slow
def test_an_engine_that_is_switched_off_gives_the_new_answer(tmp_path, run_python):
    onnx.save(parse("g (float[1] x) => (y) { y = Neg(x) }"), tmp_path / "model.onnx")
    install(tmp_path)
    assert run_python(RUN) == "101.0 False\n"
    assert run_python(RUN, OPDOCK_DISABLE_ENGINES="ACME") == "-1.0 False\n"


def test_other_options_have_a_plan_of_their_own(path):
    answer(path)
    session = opdock.Session(path, engine="NUMPY")
    assert {step.engine for step in session.placement()} == {"NUMPY"}


def test_a_programs_own_kernel_is_planned_afresh_and_never_stored(path):
    answer(path)
    with opdock.registry.scope():
        opdock.registry.kernel("Relu", CPU, engine="ACME")(lambda x: x * 0 + 7)
        assert (answer(path) == 7).all()
    assert_dense(answer(path))


def test_a_restored_session_keeps_the_registry_that_it_was_made_with(path, monkeypatch):
    answer(path)
    monkeypatch.setattr(opdock.registry._store, "state", opdock.Registry()._store.state)
    session = opdock.Session(path)
    opdock.registry.kernel("Relu", CPU, engine="ACME")(lambda x: x * 0 + 7)
    session.profile({"x": X}, warm_up=False)
    assert not session._plan.is_restored
    assert_dense(session.run(None, {"x": X})[0])


@pytest.fixture
def branching(tmp_path):
    model = parse("""g (bool c, float[n] x) => (y) {
        y = If (c) <then_branch = a () => (t) { t = Neg(x) },
                    else_branch = b () => (e) { e = Abs(x) }>
    }""")
    onnx.save(model, tmp_path / "if.onnx")
    return tmp_path / "if.onnx"


def branch(session, flag):
    return session.run(None, {"c": np.array(flag), "x": np.float32([-1, 2])})[0].tolist()


def test_what_a_stored_plan_lacks_is_planned_and_joins_it(branching, planned):
    for flag in (True, False) * 2:
        assert branch(opdock.Session(branching), flag) == ([1, -2] if flag else [1, 2])
    assert len(planned) == 2


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_bytes(b"other")])
def test_a_restored_session_outlives_its_model_file_and_the_cache(branching, plans, change):
    branch(opdock.Session(branching), True)
    session = opdock.Session(branching)
    change(branching)
    shutil.rmtree(plans)
    assert [branch(session, flag) for flag in (True, False, True)] == [[1, -2], [1, 2], [1, -2]]


def test_threads_that_all_find_a_plan_lacking_all_get_their_answers(branching):
    branch(opdock.Session(branching), True)
    session, results = opdock.Session(branching), []
    threads = [
        threading.Thread(target=lambda: results.append(branch(session, False))) for _ in range(6)
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == [[1, 2]] * 6


def test_a_restored_session_does_all_that_a_planned_one_does():
    path, feeds = DIGITS / "digits.onnx", {"image": np.load(DIGITS / "held_out.npy")}

    def everything(session):
        results = [*session.run(None, feeds), *session.run(["view"], feeds)]
        results += session.run(None, {"image": feeds["image"].tolist()})
        results += pickle.loads(pickle.dumps(session)).run(None, feeds)
        steps = [time.step for time in session.profile(feeds).steps]
        described = session.get_inputs(), session.get_outputs(), session.placement(), steps
        return [x.tobytes() for x in results], described

    cold, warm = everything(opdock.Session(path)), opdock.Session(path)
    assert warm._plan.is_restored
    assert everything(warm) == cold
    first, second = ort.InferenceSession(path), ort.InferenceSession(path.read_bytes())
    assert first.get_modelmeta().producer_name == onnx.load(path).producer_name != ""
    assert first.get_outputs() == second.get_outputs()


def test_a_bad_index_is_reported_by_a_restored_session(tmp_path, planned):
    path = tmp_path / "gather.onnx"
    opdock.trace(lambda x: F.Gather(W, x), x=("int64", [2])).save(path)
    answer(path, np.int64([0, 1]))
    with pytest.raises(IndexError, match="outside -40 to 39"):
        answer(path, np.int64([0, 40]))
    assert len(planned) == 1


def test_a_sum_has_the_bits_of_a_cold_start_whatever_sizes_were_stored(tmp_path, monkeypatch):
    path = tmp_path / "sum.onnx"
    opdock.trace(lambda x: F.ReduceSum(x * x, [0]), x=("float32", ["m", "n"])).save(path)
    narrow, wide = (RANDOM.standard_normal((999, n), np.float32) for n in (3, 200))
    answer(path, narrow)
    warm = answer(path, wide)
    monkeypatch.setenv("OPDOCK_STORE_PLANS", "0")
    assert warm.tobytes() == answer(path, wide).tobytes()


@pytest.mark.slow
def test_a_plans_file_is_mapped_for_only_as_long_as_its_session_lives(path, run_python):
    program = """
        import numpy, opdock
        session = opdock.Session("dense.onnx")
        session.run(None, {"x": numpy.zeros((3, 40), "f")})
        print(".plan" in open("/proc/self/maps").read())
        del session
        print(".plan" in open("/proc/self/maps").read())
    """
    run_python(program)
    assert run_python(program) == "True\nFalse\n"


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        *map(flipped, (0, 9, 20, 99)),
        lambda data: flipped(data.index(W[0, :4].tobytes()))(data),
        *(lambda data, end=end: data[:end] for end in (0, 10, 5000)),
    ],
)
def test_a_damaged_plan_costs_only_time(path, plans, planned, damage):
    answer(path)
    (file,) = plans.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert_dense(answer(path))
    assert_dense(answer(path))
    assert len(planned) == 2


def test_a_plan_under_anothers_name_is_not_taken(path, plans, tmp_path):
    answer(other := save(tmp_path / "other.onnx", -W))
    (file,) = plans.iterdir()
    answer(path)
    shutil.copy(*{*plans.iterdir()} - {file}, file)
    assert_dense(answer(other), -W)


@pytest.mark.parametrize("what", ["*.plan", ""])
def test_a_plan_that_another_user_could_write_is_not_taken(path, plans, planned, what):
    answer(path)
    (next(plans.glob(what)) if what else plans).chmod(0o777)
    assert_dense(answer(path))
    assert len(planned) == 2


@pytest.mark.slow
def test_a_full_disk_costs_only_time_and_leaves_nothing(path, plans, run_python):
    program = """
        import numpy, opdock, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
        print(opdock.Session("dense.onnx").run(None, {"x": numpy.zeros((3, 40), "f")})[0].sum())
    """
    assert run_python(program, PYTHONDONTWRITEBYTECODE="1") == "0.0\n"
    assert not [*plans.iterdir()]


def test_the_plans_that_were_used_longest_ago_make_room(path, plans, tmp_path, monkeypatch):
    answer(path)
    (first,) = plans.iterdir()
    most = first.stat().st_size * 9 // 2
    monkeypatch.setenv("OPDOCK_MAX_PLAN_BYTES", str(most))
    for factor in range(2, 9):
        answer(save(tmp_path / "other.onnx", W * factor)), answer(path)
        assert first.exists() and sum(x.stat().st_size for x in plans.iterdir()) <= most


@pytest.mark.parametrize("setting", [("OPDOCK_STORE_PLANS", "0"), ("OPDOCK_MAX_PLAN_BYTES", "20K")])
def test_storing_can_be_switched_off_or_bounded(path, plans, monkeypatch, capsys, setting):
    monkeypatch.setenv(*setting)
    assert_dense(answer(path))
    assert not [*plans.glob("*")]
    assert main(["compile", str(path)]) == 1
    assert setting[0] in capsys.readouterr().err


def test_compile_fills_the_cache_and_cache_shows_and_clears_it(path, plans, planned, capsys):
    assert main(["compile", str(path), "--dim", "n=5"]) == 0
    assert "x  float32[5,40]" in capsys.readouterr().out
    assert_dense(answer(path))
    assert len(planned) == 1
    main(["cache", "--json"])
    (file,), (plan,) = plans.iterdir(), json.loads(capsys.readouterr().out)["plans"]
    assert (plan["model"], plan["bytes"]) == (str(path), file.stat().st_size)
    (plans / "notes.txt").write_text("mine")
    main(["cache", "--clear"])
    assert capsys.readouterr().out.startswith("Deleted 1 plan")
    assert [x.name for x in plans.parent.rglob("*.*")] == ["notes.txt"]


@pytest.mark.slow
def test_compiling_again_adds_the_kernel_for_another_number_of_rows(tmp_path, run_python):
    onnx.save(onnx.parser.parse_model(FOREST), tmp_path / "forest.onnx")
    for rows in (2, 50):
        run_python(
            f"from opdock._cli import main; main(['compile', 'forest.onnx', '--dim=n={rows}'])"
        )
    program = """
        import sys, numpy, opdock
        session = opdock.Session("forest.onnx")
        labels = [session.run(["c"], {"x": numpy.ones((n, 40), "f")})[0][0] for n in (3, 99)]
        print(*labels, "opdock_kernel._frontend" in sys.modules)
    """
    assert run_python(program) == "high high False\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_onnxs_cases_have_the_same_bits_cold_and_warm(monkeypatch):
    from onnx.backend.test.loader import load_model_tests

    monkeypatch.delenv("OPDOCK_TIERED")

    def bits(x):
        if isinstance(x, list):
            return [*map(bits, x)]
        if not isinstance(x, np.ndarray):
            return x
        return x.dtype, x.shape, x.tolist() if x.dtype.hasobject else x.tobytes()

    restored = 0
    for case in (cases := load_model_tests(kind="node")[::12]):
        if any(word in case.name for word in ("bernoulli", "dropout", "random")):
            continue
        given = [
            onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
            for x in case.data_sets[0][0]
        ]
        feeds = dict(zip((x.name for x in case.model.graph.input), given, strict=False))
        try:
            cold = opdock.Session(data := case.model.SerializeToString()).run(None, feeds)
        except opdock.OpdockError:
            continue
        caching.finish()
        if (session := opdock.Session(data))._plan.is_restored:
            assert bits(session.run(None, feeds)) == bits(cold), case.name
            restored += session._plan.is_restored
    assert restored > 0.9 * len(cases)
