"""Write docs/api: a page for each public module, with what docs/stability.md calls stable.

Usage: python scripts/generate_api_reference.py
"""

import re
import textwrap

import attrs
from public_api import ROOT, Definition, definition, public_module

FOLDER = ROOT / "docs/api"
STABILITY = (ROOT / "docs/stability.md").read_text("utf-8")
NOTICE = "<!-- Written by scripts/generate_api_reference.py. Run `make generate` to change it. -->"
INDEX = """\
Every stable name, with its signature and its docstring. [Stability](../stability.md) says what that
promises. The operators, which are the attributes of `Functional`, have
[a page of their own](../operators.md).\
"""
#: Classes that callers meet but cannot import, by what gives them.
RETURNED = {
    "`Functional`, `Registry.functional`": ("opdock_core._eager.functional", "Operators"),
    "`Graph.functions`, `Node.function`": ("opdock_graph._ir.graph", "Function"),
    "`Graph.header`": ("opdock_graph._ir.graph", "Header"),
    "`memory_stats`": ("opdock_core._device.allocator", "MemoryStats"),
    "`Profile.steps`": ("opdock_graph._session.profile", "StepTime"),
    "`Registry.explain`": ("opdock_core._calls.listing", "Explanation"),
    "`Registry.list_devices`": ("opdock_core._device", "DeviceType"),
    "`Registry.list_plugins`": ("opdock_core._state.snapshot", "PluginInfo"),
    "`run_each`": ("opdock._batch.job", "Report"),
    "`Schema.attributes`": ("opdock_core._schemas.attributes", "Attribute"),
    "`Schema.inputs`, `Schema.outputs`": ("opdock_core._schemas.schema", "Parameter"),
    "`Session.get_inputs`, `Session.get_outputs`": ("opdock_graph._session", "Argument"),
    "`Session.placement`": ("opdock_graph._runtime.tasks", "Step"),
    "`Session.profile`": ("opdock_graph._session.profile", "Profile"),
    "`testing.Report.results`": ("opdock.testing._report", "Result"),
}
GROUPS = ("Classes", "Functions", "Values", "Errors")
_MAX_WIDTH = 84


def _rows(section: str) -> list[tuple[list[str], str]]:
    """Return the rows of a section's tables: the names in the first cell, and the second cell."""
    text = STABILITY.partition(f"## {section}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", text, re.M)
    return [(re.findall(r"`(.*?)`", first), second) for first, second in rows]


READERS = {name: reader for names, reader in _rows("What is public") for name in names}
STABLE_MEMBERS = {
    name: re.findall(r"`(.*?)`", members)
    for (name,), members in _rows("Classes that are stable in part")
}


def _stable_part(item: Definition) -> Definition:
    if (stable := STABLE_MEMBERS.get(item.name)) is None:
        return item
    if unknown := set(stable) - {"__init__", *(member.name for member in item.members)}:
        raise LookupError(f"docs/stability.md lists {sorted(unknown)}, which {item.name} lacks.")
    return attrs.evolve(
        item,
        parameters=item.parameters if "__init__" in stable else None,
        members=tuple(member for member in item.members if member.name in stable),
    )


def stable_modules() -> list[Definition]:
    """Return the public modules, with only the stable members of their classes."""
    modules = map(public_module, READERS)
    return [attrs.evolve(each, members=tuple(map(_stable_part, each.members))) for each in modules]


def returned_classes() -> dict[str, Definition]:
    """Return the classes that no module exports, by what gives them."""
    found = {giver: _stable_part(definition(*place)) for giver, place in RETURNED.items()}
    return {giver: attrs.evolve(each, parameters=None) for giver, each in found.items()}


def _group(item: Definition) -> str:
    if item.kind == "class":
        return "Errors" if item.name.endswith("Error") else "Classes"
    return "Functions" if item.kind == "function" else "Values"


def _title(item: Definition) -> str:
    # The word also keeps the anchors of `Registry` and `registry` apart.
    return f"class {item.name}" if _group(item) == "Classes" else item.name


def _link(item: Definition, page: str = "") -> str:
    return f"[`{item.name}`]({page}#{_title(item).lower().replace(' ', '-')})"


def _prose(doc: str) -> str:
    """Escape what Markdown would take for emphasis or HTML, outside code."""
    parts = re.split(r"(`[^`]*`|^    .*$)", doc, flags=re.M)
    parts[::2] = [part.replace("*", r"\*").replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def _summary(item: Definition) -> str:
    """Return the docstring's first line, and the rest of a sentence that runs on from it."""
    return _prose(" ".join(re.split(r"(?<=\.)\n", item.doc)[0].split()))


def _table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (heading, *rows))
    return "\n".join([first, "|---" * len(heading) + "|", *rest])


def _signature(item: Definition) -> str:
    returns = f" -> {item.annotation}" if item.annotation else ""
    head = f"def {item.name}" if item.kind == "function" else item.name
    text = f"{head}({', '.join(item.parameters)}){returns}"
    if len(text) > _MAX_WIDTH:
        text = "\n".join([f"{head}(", *(f"    {each}," for each in item.parameters), f"){returns}"])
    decorators = [f"@{name}" for name in item.qualifiers if item.kind == "function"]
    return "\n".join(["```py", *decorators, text, "```"])


def _field(item: Definition) -> str:
    annotation = f" (`{item.annotation}`)" if item.annotation else ""
    doc = textwrap.indent(_prose(item.doc), "    ").lstrip()
    return f"- **`{item.name}`**{annotation}{': ' * bool(doc)}{doc}"


def _entry(item: Definition, level: str) -> list[str]:
    """Return the paragraphs that describe one public name."""
    blocks = [f"{level} {_title(item)}"]
    if item.parameters is not None:
        blocks.append(_signature(item))
    elif item.value:
        blocks.append(f"```py\n{item.name} = {item.value}\n```")
    blocks.append(_prose(item.doc))
    if item.kind == "module" and item.origin in READERS:
        blocks.append(f"See [`{item.origin}`]({item.origin}.md).")
    if item.kind == "class" and item.qualifiers:
        blocks.append(f"Derives from {', '.join(f'`{base}`' for base in item.qualifiers)}.")
    blocks.append("\n".join(_field(each) for each in item.members if each.kind == "value"))
    for method in (each for each in item.members if each.kind == "function"):
        name = f"{item.name}.{method.name}".replace("__", r"\_\_")
        blocks += [f"{level}# {name}", _signature(method), _prose(method.doc)]
    return blocks


def _page(title: str, *blocks: str) -> str:
    return "\n\n".join(filter(None, [f"# {title}", NOTICE, *blocks])) + "\n"


def _module_page(module: Definition, homes: dict[tuple[str, str], str]) -> str:
    """Describe the names that no earlier module has. `homes` holds the page that describes each."""
    page, rows, blocks = f"{module.name}.md", [], []
    for group in GROUPS:
        entries = []
        for item in sorted(module.members, key=lambda item: item.name.lower()):
            if _group(item) == group:
                home = homes.setdefault((item.origin, item.name), page)
                rows.append((_link(item, "" if home == page else home), _summary(item)))
                entries += _entry(item, "###") if home == page else []
        blocks += [f"## {group}", *entries] if entries else []
    return _page(module.name, _prose(module.doc), _table(("Name", "Summary"), rows), *blocks)


def _returned_page() -> str:
    classes = returned_classes()
    return _page(
        "Returned classes",
        "Calls return these, but no public module exports them. Their members are stable; their\n"
        "names and constructors are not.",
        _table(("From", "Class"), [(giver, _link(item)) for giver, item in classes.items()]),
        *(block for item in classes.values() for block in _entry(item, "##")),
    )


def pages() -> dict[str, str]:
    """Return the text of each page, by the name of its file."""
    modules, homes = stable_modules(), {}
    rows = [(f"[`{m.name}`]({m.name}.md)", _summary(m), READERS[m.name]) for m in modules]
    rows.append(("[Returned classes](returned.md)", "Classes that no module exports.", "Programs"))
    return {
        "README.md": _page("API reference", INDEX, _table(("Module", "Summary", "For"), rows)),
        **{f"{module.name}.md": _module_page(module, homes) for module in modules},
        "returned.md": _returned_page(),
    }


if __name__ == "__main__":
    fresh = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        path.unlink()
    for name, text in fresh.items():
        (FOLDER / name).write_text(text, "utf-8")
