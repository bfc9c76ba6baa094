import json
import os
import subprocess
import sys

import pytest

from opdock._cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    class Command:
        def text(self, *arguments):
            status = main(list(map(str, arguments)))
            printed = capsys.readouterr()
            assert (status, printed.err) == (0, "")
            return printed.out

        def json(self, *arguments):
            return json.loads(self.text(*arguments, "--json"), parse_constant=pytest.fail)

        def error(self, *arguments):
            status = main(list(map(str, arguments)))
            printed = capsys.readouterr()
            assert (status, printed.out) == (1, "")
            assert printed.err.startswith("opdock: ")
            assert "traceback" not in printed.err.lower()
            return printed.err

    return Command()


@pytest.fixture
def process(tmp_path):
    """Run `python -m opdock`, with `plugin` as the source of one more installed plugin."""

    def run(*arguments, plugin=None, stdout=subprocess.PIPE, **variables):
        if plugin is not None:
            info = tmp_path / "acme-1.0.dist-info"
            info.mkdir(exist_ok=True)
            (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text("[opdock]\nacme = acme\n")
            (tmp_path / "acme.py").write_text(plugin)
        return subprocess.run(
            [sys.executable, "-m", "opdock", *arguments],
            cwd=tmp_path,
            env={**os.environ, "OPDOCK_DISABLE_ENGINES": "", **variables},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
        )

    return run
