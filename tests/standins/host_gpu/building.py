"""Build a kernel's source into a shared library for the host. Builds are kept between runs."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from opdock_graph.fuser import SCALAR_OPS

_HERE = Path(__file__).parent
_BUILDS = _HERE / "__pycache__" / "builds"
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
def _dialect():
    """Return dialect.h, and the functions of C's library that generated code may call."""
    arities = _LIBM | {row.libm: row.arity for row in SCALAR_OPS.values() if row.libm}
    declarations = (
        f'extern "C" {type} {name}{suffix}({", ".join([type] * arity)});\n'
        for name, arity in arities.items()
        for type, suffix in (("float", "f"), ("double", ""))
    )
    return (_HERE / "dialect.h").read_text() + "".join(declarations)


def digest():
    """Changes whenever a build of the same source might."""
    text = _dialect().encode() + Path(__file__).read_bytes()
    return int.from_bytes(hashlib.sha256(text).digest()[:3])


def kept(key, suffix, make):
    """Return the path of the file for a key, which `make(path)` writes if there is none."""
    path = _BUILDS / (hashlib.sha256(key).hexdigest()[:32] + suffix)
    if not path.exists():
        _BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BUILDS) as folder:
            make(Path(folder, "partial"))
            os.replace(Path(folder, "partial"), path)
    return path


def _build(command, source, libraries):
    def make(path):
        whole = [*command, "-pipe", "-shared", "-fPIC", "-o", path, "-", *libraries]
        done = subprocess.run(whole, input=source, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(done.stderr)

    return kept(repr((command, source)).encode(), ".so", make)


@functools.cache
def build_scheduler():
    source = (_HERE / "scheduler.c").read_text()
    return _build(("gcc", "-x", "c", "-O1", "-fcf-protection=none"), source, ["-lm"])


def build_kernels(source, is_hip):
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
    return _build(_FOR_KERNELS, "\n".join(lines), ["-lgcc"]).read_bytes()
