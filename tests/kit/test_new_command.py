import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest


@pytest.mark.parametrize("kind", ["op", "device"])
def test_it_writes_a_tidy_package_that_needs_no_opdock_name_from_an_index(command, kind):
    files = command.json("new", kind, "my-plugin")["files"]
    assert sorted(files) == sorted(str(path) for path in Path().rglob("*") if path.is_file())
    settings = tomllib.loads(Path("my-plugin/pyproject.toml").read_text())
    assert settings["project"]["entry-points"] == {"opdock": {"my_plugin": "my_plugin"}}
    needs = settings["project"]["dependencies"] + settings["build-system"]["requires"]
    assert [need for need in needs if "opdock" in need] == []
    for tool in (["check"], ["format", "--check"]):
        ruff = [
            sys.executable,
            "-m",
            "ruff",
            *tool,
            "--isolated",
            "--line-length=100",
            "src",
            "tests",
        ]
        done = subprocess.run(ruff, cwd="my-plugin", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["op", "device"])
def test_the_package_passes_its_own_tests(command, kind):
    command.text("new", kind, "my-plugin")
    info = Path("my-plugin/src/my_plugin-0.1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: my-plugin\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[opdock]\nmy_plugin = my_plugin\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd="my-plugin",
        env={**os.environ, "PYTHONPATH": str(info.parent.resolve())},
        capture_output=True,
        text=True,
    )
    assert "3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *[
            (name, "Use lower-case")
            for name in ("", "Acme", "1st", "a b", "a/b", "..", "a--b", "é")
        ],
        *[(name, "taken by Python") for name in ("class", "json")],
        *[(name, "taken by opdock") for name in ("cpu", "default", "opdock", "opdock-cpu")],
        ("numpy", "taken by the installed package numpy"),
    ],
)
def test_a_bad_name_is_explained_and_nothing_is_written(command, name, message):
    assert message in command.error("new", "op", name)
    assert os.listdir() == []


def test_an_existing_folder_is_left_alone(command):
    Path("acme").mkdir()
    assert "acme exists already" in command.error("new", "device", "acme")
    assert os.listdir("acme") == []
