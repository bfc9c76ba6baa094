"""The distributions agree with each other, and declare what they import."""

import ast
import itertools
import runpy
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import opdock

ROOT = Path(__file__).parents[2]
FOLDERS = [ROOT, ROOT / "core", *ROOT.glob("libs/*"), *ROOT.glob("plugins/*")]
# onnx brings protobuf, and decides which versions of it work.
BROUGHT_BY_ANOTHER = {"google"}


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.fixture
def requirements(monkeypatch):
    def read(folder):
        found = list(project(folder).get("dependencies", []))
        for extra in project(folder).get("optional-dependencies", {}).values():
            found += extra
        if (folder / "setup.py").exists():
            stand_in = type(sys)("setuptools")
            stand_in.setup = lambda install_requires, extras_require={}: found.extend(
                itertools.chain(install_requires, *extras_require.values())
            )
            monkeypatch.setitem(sys.modules, "setuptools", stand_in)
            runpy.run_path(str(folder / "setup.py"))
        return {canonicalize_name(each.name): each for each in map(Requirement, found)}

    return read


def imported_packages(folder):
    for path in folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.fixture(params=FOLDERS, ids=lambda folder: project(folder)["name"])
def folder(request):
    return request.param


def test_versions_agree(folder):
    assert project(folder)["version"] == opdock.__version__


def test_each_ships_the_licence_and_its_types(folder):
    assert (folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert len(list(folder.glob("src/*/py.typed"))) == 1


def test_each_declares_what_it_imports(folder, requirements):
    owners = metadata.packages_distributions()
    packages = set(imported_packages(folder)) - sys.stdlib_module_names - BROUGHT_BY_ANOTHER
    needed = {canonicalize_name(owners.get(package, [package])[0]) for package in packages}
    assert needed - {project(folder)["name"]} <= requirements(folder).keys()


def test_outside_a_checkout_siblings_are_named_by_a_range_that_holds_this_version(
    folder, requirements, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["setup.py", "sdist"])
    for name, requirement in requirements(folder).items():
        if name.startswith("opdock"):
            assert requirement.url is None
            assert requirement.specifier
            assert opdock.__version__ in requirement.specifier


@pytest.mark.parametrize("command", ["dist_info", "bdist_wheel", "editable_wheel"])
def test_siblings_are_named_by_folder_only_while_an_installer_resolves(
    command, requirements, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["setup.py", command, "--dist-info-dir", "first"])
    url = requirements(ROOT)["opdock-graph"].url
    assert url == ((ROOT / "libs/graph").resolve().as_uri() if command == "dist_info" else None)
    assert sys.argv == ["setup.py", command]
