"""Read the fenced blocks of the Markdown pages. As a program, run those of one page."""

import doctest
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_PATTERNS = ["README.md", "docs/**/*.md", "core/README.md", "examples/README.md"]
_PATTERNS += ["libs/*/README.md", "plugins/*/README.md"]
PAGES = sorted(path for pattern in _PATTERNS for path in ROOT.glob(pattern))
RUNNABLE = ("python", "pycon", "console")
_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class Block(NamedTuple):
    language: str
    #: The file that it quotes, if it is a quotation.
    file: str | None
    text: str
    line: int


def blocks(page):
    source = page.read_text("utf-8")
    fences = re.finditer(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", source, re.M | re.S)
    return [Block(*fence.groups(), source.count("\n", 0, fence.start(3))) for fence in fences]


def shell_lines():
    """Return the commands of all `sh` blocks, without their comments."""
    texts = [block.text for page in PAGES for block in blocks(page) if block.language == "sh"]
    return sorted({line.partition(" #")[0].strip() for text in texts for line in text.splitlines()})


class _Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        # The pages name an error without the private module that defines it.
        return super().check_output(
            want, re.sub(r"^opdock\w*(\.ort)?(\._\w+)*\.", "", got), optionflags
        )


def _run_session(page, block, scope):
    test = doctest.DocTestParser().get_doctest(block.text, scope, page.name, str(page), block.line)
    runner = doctest.DocTestRunner(_Checker(), verbose=False, optionflags=_FLAGS)
    failed, attempted = runner.run(test, clear_globs=False)
    scope.update(test.globs)
    return attempted and not failed


def _run_console(block):
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M)
    for command, want in steps:
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        if done.returncode or not _Checker().check_output(want, done.stdout, _FLAGS):
            print(f"$ {command}\nExpected:\n{want}Got:\n{done.stdout}{done.stderr}")
            return False
    return bool(steps)


def run(page):
    scope = {"__name__": "__main__"}
    for block in blocks(page):
        if block.file is not None or block.language not in RUNNABLE:
            continue
        if block.language == "python":
            exec(compile("\n" * block.line + block.text, page, "exec"), scope)
        elif not (
            _run_session(page, block, scope) if block.language == "pycon" else _run_console(block)
        ):
            sys.exit(f"{page}:{block.line}: this example is wrong")


if __name__ == "__main__":
    run(Path(sys.argv[1]))
