"""Build a kernel's source into a shared library for the host. Builds are kept between runs."""

import functools
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from opdock_graph.compiling import cached_binary
from opdock_graph.fuser import SCALAR_OPS

_HERE = Path(__file__).parent
#: Where the libraries are put to be loaded. None means a folder that ends with the process.
FOLDER: Path | None = None
_KERNEL = re.compile(r'extern "C"\s+__global__\s+void\s+(?:__launch_bounds__\(\d+\)\s+)?(\w+)')
_NAMESPACE = re.compile(r"^namespace (opdock::[\w:]+)", re.MULTILINE)
#: The PTX that we use, as the PTX manual defines it.
_PTX = {
    'asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));': "x = __builtin_bit_cast(_Float16, bits);",
    'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));': (
        "bits = __builtin_bit_cast(unsigned short, _Float16(x));"
    ),
}
#: The arity of each function that a kernel of the language may call, besides scalar operators'.
_LIBM = {
    **dict.fromkeys(
        ["acos", "acosh", "asin", "asinh", "atanh", "cbrt", "cosh", "erfc", "exp2", "lgamma"], 1
    ),
    **dict.fromkeys(["log10", "log2", "sinh", "tan", "tgamma"], 1),
    **dict.fromkeys(["atan2", "copysign", "fmod", "hypot"], 2),
}
_FOR_KERNELS = (
    *("g++", "-x", "c++", "-std=c++17", "-O0", "-ffp-contract=off", "-fno-exceptions"),
    *("-fsanitize=alignment", "-fno-sanitize-recover", "-Werror=narrowing", "-fno-gnu-unique"),
    *("-fno-asynchronous-unwind-tables", "-nostdlib", "-Wl,-Bsymbolic"),
)


class BuildError(Exception):
    pass


@functools.cache
def _dialect() -> str:
    """Return dialect.h, and the functions of C's library that generated code may call."""
    arities = _LIBM | {row.libm: row.arity for row in SCALAR_OPS.values() if row.libm}
    declarations = (
        f'extern "C" {type} {name}{suffix}({", ".join([type] * arity)});\n'
        for name, arity in arities.items()
        for type, suffix in (("float", "f"), ("double", ""))
    )
    return (_HERE / "dialect.h").read_text() + "".join(declarations)


def digest() -> int:
    """Changes whenever a build of the same source might."""
    text = _dialect().encode() + Path(__file__).read_bytes()
    return int.from_bytes(hashlib.sha256(text).digest()[:3])


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="opdock-simulator-")


def kept(key: bytes, name: str, make: Callable[[], bytes]) -> Path:
    """Return the path of the file for a key. If there is none, `make` gives its content."""
    path = Path(FOLDER or _temporary().name, hashlib.sha256(key).hexdigest()[:32], name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(make())
        os.replace(partial.name, path)
    return path


def build(
    command: Sequence[str], source: str, libraries: Sequence[str], name: str = "a.so"
) -> Path:
    def compiled() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            whole = [*command, "-pipe", "-shared", "-fPIC", "-o", f"{folder}/a.so", "-", *libraries]
            done = subprocess.run(whole, input=source, capture_output=True, text=True)
            if done.returncode:
                raise BuildError(done.stderr)
            return Path(folder, "a.so").read_bytes()

    key = repr((platform.machine(), command, source))
    return kept(key.encode(), name, compiled if FOLDER else lambda: cached_binary(key, compiled))


@functools.cache
def build_scheduler() -> Path:
    source = (_HERE / "scheduler.c").read_text()
    return build(("gcc", "-x", "c", "-O1", "-fcf-protection=none"), source, ["-lm"])


def build_kernels(source: str, is_hip: bool) -> bytes:
    """Each kernel gets a `call_NAME(arguments)` and a `signature_NAME()`."""
    if not is_hip:
        for instruction, meaning in _PTX.items():
            source = source.replace(instruction, meaning)
    lines = [
        "#define __HIPCC_RTC__" * is_hip,
        _dialect(),
        source,
        *(f"using namespace {name};" for name in _NAMESPACE.findall(source)),
    ]
    for name in _KERNEL.findall(source):
        lines += [
            f'extern "C" void call_{name}(void** given) {{ host_call({name}, given); }}',
            f'extern "C" const char* signature_{name}() {{ return host_signature({name}); }}',
        ]
    return build(_FOR_KERNELS, "\n".join(lines), ["-lgcc"]).read_bytes()
