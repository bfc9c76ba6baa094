"""The API reference is fresh, describes all that is stable, and agrees with the running code."""

import importlib
import inspect
import re

import pytest

from docs.pages import ROOT

UNDESCRIBED = (
    # ONNX Runtime's own documentation describes its options and methods.
    "opdock.ort.",
)


@pytest.fixture(scope="module")
def reference():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "scripts")
        return importlib.import_module("generate_api_reference")


@pytest.fixture(scope="module")
def described(reference):
    """Each stable definition, by its full name, with the object that it stands for."""
    items = [item for module in reference.stable_modules() for item in module.members]
    found = {}
    for item in [*items, *reference.returned_classes().values()]:
        if item.kind != "module":
            real = getattr(importlib.import_module(item.origin), item.name)
            found[name := f"{item.origin}.{item.name}"] = item, real
            found |= {f"{name}.{m.name}": (m, getattr(real, m.name, None)) for m in item.members}
    return found


def test_the_reference_is_fresh(reference):
    written = {path.name: path.read_text("utf-8") for path in reference.FOLDER.iterdir()}
    fresh = reference.pages()
    stale = [name for name in written | fresh if written.get(name) != fresh.get(name)]
    assert not stale, "Run `make generate`."


def test_it_has_every_public_name(reference):
    for module in reference.stable_modules():
        assert [m.name for m in module.members] == importlib.import_module(module.name).__all__


def test_everything_stable_says_what_it_is(described):
    silent = [name for name, (item, _) in described.items() if not item.doc]
    assert [name for name in silent if not name.startswith(UNDESCRIBED)] == []


def test_the_signatures_are_those_of_the_running_code(described):
    def outline(parameters):
        named = [each for each in parameters if each not in ("*", "/")]
        return [(re.search(r"\w+", each)[0], "=" in each) for each in named]

    for name, (item, real) in described.items():
        if item.parameters is not None:
            parameters = inspect.signature(real).parameters.values()
            wanted = [(p.name, p.default is not p.empty) for p in parameters if p.name != "self"]
            assert outline(item.parameters) == wanted, name
