"""Map machine code into this process without a linker, where the code needs none.

Most kernels refer only to their own constants. On x86-64 they do so by distance, so such an object
can be made into one block of bytes that runs at any address. A call of `memset` or its like goes
through a stub at the block's end, which is given that function's address when the block is mapped.
"""

import ctypes
import itertools
import mmap
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Object = TypeVar("_Object")

# From the System V ABI and its supplement for AMD64.
_ELF64_LITTLE_ENDIAN, _EM_X86_64 = b"\x7fELF\x02\x01", 62
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA = 1, 2, 4
_GLOBAL_FUNCTION = 0x12
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_R_X86_64_PC32, _R_X86_64_PLT32 = 2, 4
_CALLABLE = b"memcpy", b"memmove", b"memset"
#: A jump to the address that follows it, and the function's name. A last byte counts the stubs.
_STUB, _JUMP = struct.Struct("<6sQ10p"), b"\xff\x25" + bytes(4)
#: The most that a section asks for: that of a vector of 32 doubles.
_ALIGNMENT = 256


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Function:
    """Machine code, which stays mapped for as long as this lives."""

    def __init__(self, address: int, owner: Any = None, name: str = "", code: Any = b"") -> None:
        self.address, self.owner, self.code = address, owner, code
        #: The symbol of an object that needs a linker, or "" for a flattened one.
        self.name = name

    def promote(self) -> "Function":
        """Return it as optimised code, with no jump before it."""
        return self

    def stored(self) -> tuple[str, Any]:
        return self.name, np.frombuffer(self.code, np.uint8)


def immortal(value: _Object) -> _Object:
    """Keep an object past the interpreter's end, when a helper thread may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _sections(code: bytes) -> list[_Section]:
    table, step, count = struct.unpack_from("<40xQ10xHH", code)
    return [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", code, table + i * step)) for i in range(count)
    ]


def _name_at(code: bytes, offset: int) -> bytes:
    return code[offset : code.index(0, offset)]


def function_offsets(code: bytes) -> dict[str, int]:
    """Return where each function of an object begins, in the block that `flatten` makes."""
    sections = _sections(code)
    table = next(section for section in sections if section.type == _SHT_SYMTAB)
    symbols = struct.iter_unpack("<IB3xQ8x", code[table.offset : table.offset + table.size])
    return {
        _name_at(code, sections[table.link].offset + label).decode(): value
        for label, info, value in symbols
        if info == _GLOBAL_FUNCTION
    }


def flatten(code: bytes) -> bytes | None:
    """Return an object as a block that starts with its functions, unless it needs a linker."""
    if not code.startswith(_ELF64_LITTLE_ENDIAN):
        return None
    (machine,), sections = struct.unpack_from("<18xH", code), _sections(code)
    loaded = {i: s for i, s in enumerate(sections) if s.flags & _SHF_ALLOC}
    is_plain = all(s.type == _SHT_PROGBITS and not s.flags & _SHF_WRITE for s in loaded.values())
    if machine != _EM_X86_64 or not is_plain or any(s.alignment > _ALIGNMENT for s in sections):
        return None
    image, starts = bytearray(), {}
    for index, section in sorted(loaded.items(), key=lambda x: not x[1].flags & _SHF_EXECINSTR):
        image += bytes(-len(image) % max(section.alignment, 1))
        starts[index] = len(image)
        image += code[section.offset : section.offset + section.size]
    stubs: dict[bytes, int] = {}
    for section in (s for s in sections if s.type == _SHT_RELA and s.info in starts):
        symbols, entries = sections[section.link], code[section.offset :][: section.size]
        for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
            label, home, value = struct.unpack_from("<I2xHQ", code, symbols.offset + symbol * 24)
            if kind == _R_X86_64_PC32 and home in starts:
                goal = starts[home] + value
            else:
                name = _name_at(code, sections[symbols.link].offset + label)
                if kind != _R_X86_64_PLT32 or name not in _CALLABLE:
                    return None
                goal = stubs.setdefault(name, len(image) + len(stubs) * _STUB.size)
            place = starts[section.info] + offset
            struct.pack_into("<i", image, place, goal + addend - place)
    return b"".join([image, *(_STUB.pack(_JUMP, 0, name) for name in stubs), bytes([len(stubs)])])


def map_images(images: Sequence[Any]) -> list[Function]:
    """Map blocks of machine code as executable functions.

    The memory is never writable and executable at once.
    """
    starts = [0, *itertools.accumulate(-(-len(x) // _ALIGNMENT) * _ALIGNMENT for x in images)]
    memory = mmap.mmap(-1, starts[-1] or 1, flags=mmap.MAP_PRIVATE)
    for start, image in zip(starts, images, strict=False):
        end = start + len(image) - 1
        memory[start : end + 1] = image
        for at in range(end - memory[end] * _STUB.size, end, _STUB.size):
            name = _STUB.unpack_from(memory, at)[2]
            goal = ctypes.cast(_LIBC[name.decode()], ctypes.c_void_p).value
            _STUB.pack_into(memory, at, _JUMP, goal, name)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    arguments = ctypes.c_void_p(address), ctypes.c_size_t(len(memory))
    if _LIBC.mprotect(*arguments, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), "The system forbids generated code")
    return [Function(address + at, memory, "", x) for at, x in zip(starts, images, strict=False)]


def load_stored(stored: Sequence[tuple[str, Any]]) -> list[Function]:
    """Undo `Function.stored`. Only an object that needs a linker loads LLVM."""
    mapped = iter(map_images([code for name, code in stored if not name]))
    return [_linked(name, code) if name else next(mapped) for name, code in stored]


def _linked(name: str, code: Any) -> Function:
    from opdock_cpu._jit import code_cache

    return code_cache.link(name, code.tobytes())


_LIBC: Any = ctypes.CDLL(None, use_errno=True) if hasattr(mmap, "PROT_EXEC") else None
