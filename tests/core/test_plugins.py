import os
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdock
from small_models import assert_close, ramp

X = ramp(3)
HEADER = "import numpy as np\nimport opdock\nfrom opdock import Functional, hookimpl\n"
OPS = """
@hookimpl
def opdock_register_ops(registry):
    registry.op("acme.Double")(lambda x: Functional.Add(x, x))
"""
KERNEL = """
calls = []

@hookimpl
def opdock_register_kernels(registry, device_type):
    calls.append(device_type)
    if device_type == "cpu":
        registry.kernel("{op}", "cpu", engine=__name__)(lambda x: np.full_like(x, 7))
"""
ABSENT_DEVICE = """
probes = []

class Absent(opdock.Device):
    name = "Absent"
    view = copy = None

    def probe(self):
        probes.append(1)
        raise opdock.DeviceUnavailableError("No driver. Install absent-driver.")

    def locate(self, x):
        return x.absent_index

@hookimpl
def opdock_register_devices(registry):
    registry.add_device(Absent())
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a distribution as pip does."""
    modules = []

    def install(name, *sources):
        module = name.replace("-", "_")
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(HEADER + "".join(map(textwrap.dedent, sources)))
        info = tmp_path / f"{module}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[opdock]\nplugin = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def fresh():
    return opdock.Registry(plugins=True)


def errors(registry):
    return {plugin.name: plugin.error for plugin in registry.list_plugins() if plugin.error}


def test_an_installed_plugin_serves_every_call_and_model(install, run_python):
    install("acme-ops", OPS, KERNEL.format(op="Relu"))
    output = run_python("""
        import numpy as np, opdock
        from opdock import Functional, registry
        x = np.float32([1])
        session = opdock.Session(opdock.trace(lambda x: Functional.Relu(x), x=x))
        print(Functional["acme.Double"](x), Functional.Relu(x), session.run(None, {"x": x})[0])
        print(session.placement()[0].plugin)
        print([(p.version, p.error) for p in registry.list_plugins() if p.name == "acme-ops"])
    """)
    assert output == "[2.] [7.] [7.]\nacme-ops\n[('1.2', None)]\n"


def test_importing_loads_no_plugin_and_listing_loads_no_library_or_driver(install, run_python):
    install("acme-device", ABSENT_DEVICE, KERNEL.format(op="Relu"))
    run_python("""
        import sys
        from opdock import registry
        assert not {"acme_device", "opdock_cpu", "opdock_array"} & set(sys.modules)
        registry.list_ops(), registry.list_devices(), registry.schema("Conv")
        plugin = sys.modules["acme_device"]
        assert plugin.calls == []
        registry.list_ops(device="absent")
        assert plugin.calls == ["absent"]
        registry.list_ops(device="cpu"), registry.list_plugins(), registry.kernels("Relu")
        repr(registry.list_devices())
        assert not {"onnx", "llvmlite", "cupy", "re2"} & set(sys.modules)
        registry.explain("Relu", [1.0], device_option="absent")  # It reads ONNX's body.
        assert plugin.probes == []
        assert not {"llvmlite", "cupy", "re2"} & set(sys.modules)
    """)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_library", "ModuleNotFoundError.*no_such_library"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("OPDOCK_API = 2", "OPDOCK_API = 2.*offers 1"),
        ("@hookimpl\ndef opdock_register_opps(registry): ...", "opdock_register_opps"),
        ("@hookimpl\ndef opdock_register_devices(reg): ...", "reg"),
        ("def opdock_register_devices(registry): ...", "hookimpl"),
    ],
)
def test_a_broken_plugin_is_reported_and_hurts_no_other(install, fresh, source, message):
    install("acme-broken", OPS, source)
    install("acme-sound", KERNEL.format(op="Relu"))
    assert fresh.functional.Relu(X).tolist() == [7, 7, 7]
    assert list(errors(fresh)) == ["acme-broken"]
    with pytest.raises(opdock.UnknownOperatorError, match=f"(?s)acme-broken failed.*{message}"):
        fresh.functional["acme.Double"]


def test_a_plugin_whose_schemas_fail_half_way_leaves_nothing(install, fresh):
    install("acme-half", ABSENT_DEVICE, KERNEL.format(op="Relu"), OPS + "    1 / 0\n")
    assert "acme.Double" not in fresh.list_ops()
    assert "absent" not in [device.name for device in fresh.list_devices()]
    assert_close(fresh.functional.Relu(X), np.maximum(X, 0))
    assert "ZeroDivisionError in opdock_register_ops" in errors(fresh)["acme-half"]


def test_a_kernel_hook_that_fails_half_way_leaves_no_kernel(install, fresh):
    install("acme-half", KERNEL.format(op="Relu") + "        1 / 0\n")
    assert_close(fresh.functional.Relu(X), np.maximum(X, 0))
    with pytest.raises(opdock.NoKernelError, match=r"acme-half failed.*ZeroDivisionError"):
        fresh.functional.Relu(X, engine="acme_half")


def test_an_interrupted_load_can_be_tried_again(install, fresh):
    once = "        if len(calls) == 1:\n            raise KeyboardInterrupt\n"
    install("zz-slow", KERNEL.format(op="Relu") + once)
    with pytest.raises(KeyboardInterrupt):
        fresh.functional.Abs(X)
    assert_close(fresh.functional.Abs(X), np.abs(X))
    assert not errors(fresh)


def test_a_duplicate_schema_fails_one_plugin_and_names_the_other(install, fresh):
    install("acme-one", OPS)
    install("acme-two", OPS)
    assert_close(fresh.functional["acme.Double"](X), 2 * X)
    assert "acme-one already has" in errors(fresh)["acme-two"]


@pytest.mark.parametrize("name", ["acme-early", "zeta-late"])
def test_a_plugins_body_takes_the_place_of_a_default_one(install, fresh, name):
    hook = """
        @hookimpl
        def opdock_register_ops(registry):
            registry.body("ReluGradient")(lambda y, dy: dy)
    """
    install(name, hook)
    assert not any(errors(fresh).values())
    assert fresh.target("cpu").snapshot.bodies["ReluGradient", 1].plugin == name
    with pytest.raises(opdock.RegistrationError, match=f"{name} already has"):
        fresh.body("ReluGradient")(lambda y, dy: y)


@pytest.mark.parametrize("name", ["acme-early", "zeta-late", None])
@pytest.mark.parametrize("op", ["Affine", "com.microsoft.CDist", "com.microsoft.MurmurHash3"])
def test_a_declaration_takes_the_place_of_a_default_one(install, fresh, name, op):
    hook = f"""
        @hookimpl
        def opdock_register_ops(registry):
            registry.op("{op}")(lambda x, *, by=2.0: Functional.Mul(x, by))
    """
    if name:
        install(name, hook)
    else:
        assert op in fresh.list_ops(device="cpu")
        fresh.op(op)(lambda x: opdock.Functional.Add(x, x))
    assert_close(fresh.functional[op](X), 2 * X)
    assert not any(errors(fresh).values())
    with pytest.raises(opdock.RegistrationError, match="already has"):
        fresh.op(op)(lambda x: x)


def test_a_default_body_goes_with_its_declaration(fresh):
    fresh.list_ops()
    fresh.declare("Scale")(lambda x: ...)
    with pytest.raises(opdock.NoKernelError):
        fresh.functional.Scale(X)


def test_a_kernel_may_be_for_a_later_plugins_schema_or_for_none(install, fresh):
    install("acme-a", KERNEL.format(op="acme.Double"))
    install("acme-b", KERNEL.format(op="acme.Uninstalled"))
    install("acme-z", OPS)
    assert fresh.functional["acme.Double"](X).tolist() == [7, 7, 7]
    assert fresh.list_ops(device="cpu", domain="acme") == ["acme.Double"]
    assert not errors(fresh)


def test_a_tie_names_both_plugins(install, fresh):
    install("acme-one", KERNEL.format(op="Relu"))
    install("acme-two", KERNEL.format(op="Relu"))
    with pytest.raises(opdock.AmbiguousKernelError, match=r"acme-one.*acme-two"):
        fresh.functional.Relu(X)
    assert_close(fresh.functional.Abs(X), np.abs(X))


def test_absent_hardware_is_a_state_of_its_own_with_a_reason(install, fresh):
    install("acme-device", ABSENT_DEVICE)
    device = next(device for device in fresh.list_devices() if device.name == "absent")
    assert (device.plugin, device.available, device.count) == ("acme-device", False, 0)
    assert device.reason == "No driver. Install absent-driver."
    with pytest.raises(opdock.DeviceUnavailableError, match="Install absent-driver"):
        fresh.functional.Relu(X, device_option="absent")
    assert sys.modules["acme_device"].probes == [1]
    assert not errors(fresh)


def test_a_device_that_trips_on_foreign_values_hurts_no_call(install, fresh):
    install("acme-device", ABSENT_DEVICE)
    assert_close(fresh.functional.Add(X, np.float32(1)), X + 1)


def test_threads_that_race_at_first_use_load_each_plugin_once(install, fresh):
    install("acme-ops", OPS, KERNEL.format(op="Relu"))
    barrier = threading.Barrier(8)

    def work(_):
        barrier.wait()
        return fresh.functional["acme.Double"](fresh.functional.Relu(X)).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[14, 14, 14]] * 8
    assert sys.modules["acme_ops"].calls == ["cpu"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_plugins_load_can_load_them(install, run_python):
    hold = """
        import threading
        entered, release = threading.Event(), threading.Event()

        @hookimpl
        def opdock_register_ops(registry):
            if not entered.is_set():
                entered.set()
                release.wait()
    """
    install("zz-slow", hold)
    program = """
        import os, threading, opdock, zz_slow
        threading.Thread(target=opdock.registry.list_ops).start()
        zz_slow.entered.wait()
        if os.fork() == 0:
            print(opdock.Functional.Neg([1.0]), opdock.empty(2).shape, flush=True)
            os._exit(any(plugin.error for plugin in opdock.registry.list_plugins()))
        zz_slow.release.set()
        print(os.wait()[1])
    """
    assert run_python(program, PYTHONWARNINGS="ignore::DeprecationWarning") == "[-1.] (2,)\n0\n"


@pytest.mark.parametrize("hook", ["opdock_register_kernels", "opdock_register_ops"])
def test_a_kernel_for_several_device_types_is_added_once_to_each(install, hook):
    source = f"""
    @hookimpl
    def {hook}(registry):
        registry.kernel("Relu", ["cpu", "hip"], engine="ACME")(lambda x: np.full_like(x, 7))
    """
    install("acme-everywhere", source)
    registry = opdock.Registry(plugins=True)
    found = [kernel.device_type for kernel in registry.kernels("Relu") if kernel.engine == "ACME"]
    assert found == ["cpu", "hip"]
    assert registry.functional.Relu(X).tolist() == [7, 7, 7]
