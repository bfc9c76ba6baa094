"""How a distribution in a checkout names the others, which no index has. Each setup.py runs this.

An installer reads a source tree's requirements twice. While it resolves them, siblings are named by
URL, so that it finds them. In the wheel that it then installs they are named by version, so that
nothing which is installed later needs the checkout.
"""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

ROOT = Path(__file__).resolve().parent.parent
_PIPS_FOLDER = re.compile(r"pip-[a-z-]+-\w{8}")


def located(requirements: list[str]) -> list[str]:
    """Return the requirements for the command of setuptools that is running."""
    if "--dist-info-dir" in sys.argv:  # With it, the wheel would reuse the first reading.
        at = sys.argv.index("--dist-info-dir")
        del sys.argv[at : at + 2]
    if not {"dist_info", "egg_info"} & set(sys.argv):
        return requirements
    repository = _repository()
    return [_with_url(requirement, repository) for requirement in requirements]


def _with_url(requirement: str, repository: str | None) -> str:
    if not (sibling := re.match(r"opdock-(\w+)", requirement)):
        return requirement
    places = (f"{parent}{sibling[1]}" for parent in ("", "libs/", "plugins/"))
    folder = next(place for place in places if (ROOT / place / "pyproject.toml").exists())
    url = f"{repository}#subdirectory={folder}" if repository else (ROOT / folder).as_uri()
    return f"{sibling[0]} @ {url}"


def _repository() -> str | None:
    """Return the URL and commit that this checkout came from, if it is a clone that pip deletes."""
    is_pips = any(_PIPS_FOLDER.fullmatch(folder.name) for folder in (ROOT, ROOT.parent))
    if not (is_pips and (ROOT / ".git").exists()):
        return None
    commit = _git("rev-parse", "HEAD")
    # pip caches the wheel of a commit, and would next time resolve from that, on an index.
    # It does not cache that of a branch, so give its clone one of this name.
    _git("update-ref", f"refs/remotes/origin/{commit}", commit)
    url = _git("config", "remote.origin.url")
    if url.startswith("file:"):  # Older releases of pip need a host.
        url = "file://localhost" + quote(re.sub(r"^file://(localhost)?", "", url))
    return f"git+{url}@{commit}"


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()
