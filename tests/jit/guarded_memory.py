"""Memory between pages that cannot be touched, so that a stray access ends the process."""

import ctypes
import mmap

import numpy as np

import opdock

_PAGE = mmap.PAGESIZE
_PROTECT = ctypes.CDLL(None, use_errno=True).mprotect
_PROTECT.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class GuardedAllocator(opdock.Allocator):
    """Each block ends at a guard page, or if `at_start`, begins at one."""

    def __init__(self):
        self.at_start = False
        self._blocks = {}

    def _block(self, nbytes):
        """Return all the pages, and where in them the block starts."""
        inner = -(-nbytes // _PAGE) * _PAGE
        pages = np.frombuffer(mmap.mmap(-1, inner + 2 * _PAGE), np.uint8)
        pages[:] = 0xFF
        for offset in (0, _PAGE + inner):
            assert _PROTECT(pages.ctypes.data + offset, _PAGE, 0) == 0
        return pages, _PAGE + (0 if self.at_start else inner - nbytes)

    def allocate(self, nbytes, index):
        pages, start = self._block(nbytes)
        self._blocks[address := pages.ctypes.data + start] = pages
        return address

    def free(self, handle, index):
        del self._blocks[handle]

    def copy_of(self, x):
        copy = np.ndarray(x.shape, x.dtype, *self._block(x.nbytes))
        copy[...] = x
        copy.flags.writeable = False
        return copy
