"""Core stays small, and the two largest packages keep their modules in folders."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORE, GRAPH = ROOT / "core/src/opdock_core", ROOT / "libs/graph/src/opdock_graph"


def test_core_has_at_most_4000_lines_of_python():
    lines = sum(len(path.read_text("utf-8").splitlines()) for path in CORE.rglob("*.py"))
    assert 0 < lines <= 4000


@pytest.mark.parametrize("package", [CORE, GRAPH], ids=lambda package: package.name)
def test_a_package_has_at_most_12_loose_modules(package):
    assert 0 < len(list(package.glob("*.py"))) <= 12
