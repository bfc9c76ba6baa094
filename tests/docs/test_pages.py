"""The docs are true: their examples run, and what they point to exists."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import pages
from docs.pages import PAGES, ROOT, RUNNABLE, blocks, shell_lines

pytestmark = pytest.mark.slow

WITH_EXAMPLES = [page for page in PAGES if any(b.language in RUNNABLE for b in blocks(page))]


def page_name(page):
    return str(page.relative_to(ROOT))


def run_page(page, folder):
    (folder / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, pages.__file__, page],
        cwd=folder,
        env={**os.environ, "PATH": path, "OPDOCK_DISABLE_ENGINES": ""},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=page_name)
def test_examples_give_what_the_page_shows(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "block", ["pycon\n>>> 1 + 1\n3", "pycon\n1 + 1", "console\n$ echo 2\n3", "python\n1 / 0"]
)
def test_a_wrong_example_is_caught(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    assert run_page(page, tmp_path).returncode == 1


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_blocks_are_run_or_quoted_or_plain_text(page):
    for block in blocks(page):
        if block.file is not None:
            assert block.text in (ROOT / block.file).read_text("utf-8")
        elif page.parent.name != "api":
            assert block.language in (*RUNNABLE, "sh", "text"), f"line {block.line}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_shell_commands_name_targets_and_scripts_that_exist():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    commands = "\n".join(shell_lines())
    assert set(re.findall(r"^make (\S+)", commands, re.M)) <= set(targets)
    assert [s for s in re.findall(r"python (\S+\.py)", commands) if not (ROOT / s).exists()] == []


def test_every_environment_variable_is_documented():
    patterns = ["src/**/*.py", "core/src/**/*.py", "libs/*/src/**/*.py", "plugins/*/src/**/*.py"]
    source = "".join(path.read_text("utf-8") for each in patterns for path in ROOT.glob(each))
    read = set(re.findall(r'"(OPDOCK_[A-Z_]+)"', source)) - {"OPDOCK_API"}
    table = re.findall(r"^\| `(OPDOCK_\w+)`", (ROOT / "docs/environment.md").read_text(), re.M)
    assert read == set(table)


def test_the_tables_of_operators_are_fresh(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "scripts/generate_operator_table.py", tmp_path],
        env={**os.environ, "OPDOCK_DISABLE_ENGINES": ""},
        check=True,
    )
    for name in ("operators.md", "scalar-operators.md"):
        fresh = (tmp_path / name).read_text()
        assert (ROOT / "docs" / name).read_text() == fresh, "Run `make generate`."
