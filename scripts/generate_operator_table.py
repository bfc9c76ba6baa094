"""Write docs/operators.md from the registry, and docs/scalar-operators.md from their table.

Usage: python scripts/generate_operator_table.py [FOLDER]
"""

import itertools
import sys
from pathlib import Path

from opdock import CPU, CUDA, HIP, UnknownOperatorError, registry
from opdock_graph.fuser import DTYPES, SCALAR_OPS

DOCS = Path(__file__).parent.parent / "docs"
HEAD = """\
# Operators

<!-- Written by scripts/generate_operator_table.py. Run `make generate` to change it. -->

Of the {total} operators that opdock declares, `cpu` runs {cpu}, `cuda` {cuda} and `hip` {hip}.
`opdock ops` lists those of your own installation, and `opdock ops NAME` describes one.

**Versions** are the opsets at which an operator changed. Each device's column has the engines with
a kernel for it, highest priority first; an engine may [decline a call](dispatch.md). *body* means
that it runs as the operators that it is made of, and a dash that nothing runs it. A call that
every engine declines also runs as the body, if there is one.
"""
SCALAR_HEAD = """\
# Scalar operators

<!-- Written by scripts/generate_operator_table.py. Run `make generate` to change it. -->

These are what [generated code](fuser.md) can compute of single elements. The operands `a`, `b` and
`c` have one dtype, which is also the result's unless another is given. Each is defined for every
value, so none traps, and integers wrap around. One with an expansion is spelled in others for a
back end that does not emit it.

| Operator | Takes | Computes | Cost | Expansion |
|---|---|---|---|---|
"""


def domain_of(op: str) -> str:
    return op.rpartition(".")[0] or "ai.onnx"


def versions(op: str) -> list[int]:
    found = [registry.schema(op).version]
    while True:
        try:
            found.insert(0, registry.schema(op, found[0] - 1).version)
        except UnknownOperatorError:
            return found


def row(op: str, runnable: dict[str, set[str]]) -> str:
    cells = [op.rpartition(".")[2], ", ".join(map(str, versions(op)))]
    for device, ops in runnable.items():
        engines = dict.fromkeys(k.engine for k in registry.kernels(op) if k.device_type == device)
        cells.append(", ".join(engines) or ("*body*" if op in ops else "-"))
    return f"| {' | '.join(cells)} |"


def render() -> str:
    if failed := [f"{p.name}: {p.error}" for p in registry.list_plugins() if p.error]:
        sys.exit("\n".join(["The table would be incomplete.", *failed]))
    ops = registry.list_ops()
    runnable = {device: set(registry.list_ops(device=device)) for device in (CPU, CUDA, HIP)}
    lines = [HEAD.format(total=len(ops), **{name: len(each) for name, each in runnable.items()})]
    for domain, members in itertools.groupby(sorted(ops, key=domain_of), domain_of):
        lines += [
            f"## {domain}",
            "",
            "| Operator | Versions | cpu | cuda | hip |",
            "|---" * 5 + "|",
        ]
        lines += [*(row(op, runnable) for op in members), ""]
    return "\n".join(lines)


def render_scalars() -> str:
    integers, lines = {name for name in DTYPES if "int" in name}, []
    for op, each in SCALAR_OPS.items():
        named = ["integers", *sorted(each.takes - integers)]
        takes = named if integers <= each.takes else sorted(each.takes)
        cells = [f"`{op}`", "any" if each.takes == DTYPES else ", ".join(takes)]
        cells += [each.summary + f"; gives {each.gives}" * bool(each.gives), str(each.cost)]
        lines.append(f"| {' | '.join(cells)} | {'yes' if each.expansion else ''} |\n")
    return SCALAR_HEAD + "".join(lines)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else DOCS)
    (folder / "operators.md").write_text(render(), "utf-8")
    (folder / "scalar-operators.md").write_text(render_scalars(), "utf-8")
