"""Our back ends import only what docs/stability.md opens to every plugin."""

import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/stability.md").read_text("utf-8")
BACK_ENDS = [*ROOT.glob("plugins/*/src/opdock_*/"), ROOT / "libs/gpu/src/opdock_gpu"]


def rows(section):
    """Return the names in the first two cells of each row of a section's table."""
    text = PAGE.partition(f"## {section}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \| (.*?) \|", text, re.M)
    return [[re.findall(r"`(.*?)`", cell) for cell in row] for row in cells]


def is_open(module, name):
    stable = [each for modules, _ in rows("What is public") for each in modules]
    if f"{module}.{name}" in stable:
        return True
    if module in stable and name in importlib.import_module(module).__all__:
        return True
    return any(
        f"{module}.{name}" in modules or (module in modules and (not names or name in names))
        for modules, names in rows("Open, but not stable")
    )


@pytest.mark.parametrize(
    "package", [path for path in BACK_ENDS if path.name.isidentifier()], ids=lambda path: path.name
)
def test_a_back_end_has_no_door_that_a_strangers_lacks(package):
    imported = {
        (node.module, alias.name)
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("opdock")
        for alias in node.names
        if node.module.partition(".")[0] != package.name
    }
    assert imported
    assert not [pair for pair in sorted(imported) if not is_open(*pair)]
