"""Make a site of pages that are written to be read in the repository.

The README becomes the home page, and its tables of pages the navigation. A link to any other file
or folder outside docs/ leads to a page that shows it.
"""

import logging
import os
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
_ROW = re.compile(r"^\| \[`?(.*?)`?\]\((.*?)\)", re.M)
_CODE_OR_LINK = re.compile(r"(?ms:^```.*?^```$)|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#]+)")
_LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml"}
_log = logging.getLogger("mkdocs.hooks")


def _address(path: Path) -> str:
    """Return the place in the site of a file or a folder of the repository."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return "index.md" if name == "README.md" else f"source/{name}.md"


def _listed_pages(text: str, folder: Path) -> list[dict[str, object]]:
    """Return the pages in the first column of a table. A README under docs/ lists more."""
    entries: list[dict[str, object]] = []
    for title, link in _ROW.findall(text):
        path = folder / link
        if path.name == "README.md" and path.is_relative_to(DOCS):
            inner = _listed_pages(path.read_text("utf-8"), path.parent)
            entries.append({title: [_address(path), *inner]})
        else:
            entries.append({title: _address(path)})
    return entries


def on_config(config: MkDocsConfig) -> None:
    contents = (ROOT / "README.md").read_text("utf-8").partition("\n## Documentation\n")[2]
    groups = [group.split("\n", 1) for group in contents.split("\n### ")[1:]]
    config.nav = [{"Home": "index.md"}, *({name: _listed_pages(t, ROOT)} for name, t in groups)]


def _markdown_of(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text("utf-8")
    head = f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir())
        kept = [n for n in names if not re.fullmatch(r"\..*|__pycache__|build|.*\.egg-info", n)]
        return head + "".join(f"- [`{name}`]({name})\n" for name in kept)
    try:
        text = path.read_text("utf-8")
    except UnicodeDecodeError:
        return f"{head}A binary file of {path.stat().st_size:,} bytes.\n"
    return f"{head}`````{_LANGUAGES.get(path.suffix, 'text')}\n{text}\n`````\n"


def _for_the_site(path: Path, linked: list[Path]) -> str:
    """Return a page with the site's links and fences. What it links to is added to `linked`."""

    def relink(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = Path(os.path.normpath((path if path.is_dir() else path.parent) / match["path"]))
        if not target.exists():
            return match[0]  # MkDocs reports it.
        linked.append(target)
        return f"]({posixpath.relpath(_address(target), posixpath.dirname(_address(path)) or '.')}"

    text = _markdown_of(path)
    if path.is_file() and path.suffix != ".md":
        return text
    text = re.sub(r"^(```\w+) file=(\S+)$", r'\1 title="\2"', text, flags=re.M)
    return _CODE_OR_LINK.sub(relink, text)


def on_files(files: Files, config: MkDocsConfig) -> None:
    for file in files.documentation_pages():
        files.remove(file)
    paths, made = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], set()
    for path in paths:
        if path in made or (path.is_relative_to(DOCS) and path.suffix != ".md"):
            continue
        made.add(path)
        level = InclusionLevel.INCLUDED if path.is_relative_to(DOCS) else InclusionLevel.NOT_IN_NAV
        text = _for_the_site(path, paths)
        files.append(File.generated(config, _address(path), content=text, inclusion=level))


def on_post_page(output: str, page: Page, config: MkDocsConfig) -> None:
    loads = r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)'
    for url in re.findall(loads, output):
        _log.warning("%s loads %s. The site must need no other host.", page.file.src_uri, url)
