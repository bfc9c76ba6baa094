"""Map machine code into this process without a linker, where the code needs none.

Most kernels call nothing, and refer only to their own constants. On x86-64 they do so by distance,
so such an object can be made into one block of bytes that runs at any address.
"""

import ctypes
import mmap
import struct
from typing import Any, NamedTuple, TypeVar

import attrs

_Object = TypeVar("_Object")

# From the System V ABI and its supplement for AMD64.
_ELF64_LITTLE_ENDIAN, _EM_X86_64 = b"\x7fELF\x02\x01", 62
_SHT_PROGBITS, _SHT_RELA = 1, 4
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_R_X86_64_PC32 = 2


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


@attrs.frozen
class Function:
    """Machine code, which stays mapped for as long as this lives."""

    address: int
    owner: Any = None


def immortal(value: _Object) -> _Object:
    """Keep an object past the interpreter's end, when a helper thread may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def flatten(code: bytes) -> bytes | None:
    """Return an object of one function as a block that starts with it, unless it needs a linker."""
    if not code.startswith(_ELF64_LITTLE_ENDIAN):
        return None
    machine, table, step, count = struct.unpack_from("<18xH20xQ10xHH", code)
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", code, table + i * step)) for i in range(count)
    ]
    loaded = {i: s for i, s in enumerate(sections) if s.flags & _SHF_ALLOC}
    is_plain = all(s.type == _SHT_PROGBITS and not s.flags & _SHF_WRITE for s in loaded.values())
    if machine != _EM_X86_64 or not is_plain:
        return None
    image, starts = bytearray(), {}
    for index, section in sorted(loaded.items(), key=lambda x: not x[1].flags & _SHF_EXECINSTR):
        image += bytes(-len(image) % max(section.alignment, 1))
        starts[index] = len(image)
        image += code[section.offset : section.offset + section.size]
    for section in (s for s in sections if s.type == _SHT_RELA and s.info in starts):
        symbols, entries = sections[section.link], code[section.offset :][: section.size]
        for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
            home, value = struct.unpack_from("<6xHQ", code, symbols.offset + symbol * 24)
            if kind != _R_X86_64_PC32 or home not in starts:
                return None
            place = starts[section.info] + offset
            struct.pack_into("<i", image, place, starts[home] + value + addend - place)
    return bytes(image)


def map_image(image: bytes) -> Function:
    """Map a block of machine code as an executable function.

    The memory is never writable and executable at once.
    """
    memory = mmap.mmap(-1, len(image), flags=mmap.MAP_PRIVATE)
    memory.write(image)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    arguments = ctypes.c_void_p(address), ctypes.c_size_t(len(image))
    if _LIBC.mprotect(*arguments, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), "The system forbids generated code")
    return Function(address, memory)


_LIBC: Any = ctypes.CDLL(None, use_errno=True) if hasattr(mmap, "PROT_EXEC") else None
