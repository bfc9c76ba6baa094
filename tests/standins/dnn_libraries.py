"""Build the stand-ins for cuDNN and MIOpen, and put them where a user's libraries would be."""

import collections
import contextlib
import ctypes
import functools
import itertools
import subprocess
from pathlib import Path

import pytest

#: By prefix: the file, and the variable that names the folder above its `lib`.
FILES = {"cudnn": ("libcudnn.so.9", "CUDNN_PATH"), "miopen": ("libMIOpen.so.1", "ROCM_PATH")}
_Locate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)


class StandIn:
    """The books of one library, from the start of the test."""

    def __init__(self, prefix, path, machine):
        self.prefix, self.path = prefix, path
        self._binary = ctypes.CDLL(str(path))
        self._binary.standin_name.restype = ctypes.c_char_p
        self._binary.standin_stream.restype = ctypes.c_void_p
        self._locate = _Locate(functools.partial(_card_of, machine))
        self._binary.standin_reset(self._locate)

    @property
    def calls(self):
        """How often each function was called, by its full name.

        Those that destroy are left out, since the garbage collector calls them for earlier tests.
        """
        names = itertools.takewhile(bool, map(self._binary.standin_name, itertools.count()))
        counts = {name.decode(): self._binary.standin_calls(i) for i, name in enumerate(names)}
        return collections.Counter({k: n for k, n in counts.items() if "Destroy" not in k})

    @property
    def live(self):
        """How many handles and descriptors exist."""
        return self._binary.standin_live()

    @property
    def misuses(self):
        return self._binary.standin_misuses()

    @property
    def stream(self):
        """The stream that the last work was queued on."""
        return self._binary.standin_stream() or 0

    def fail_once(self, name, status):
        self._binary.standin_fail_once(name.encode(), status)

    @contextlib.contextmanager
    def setting(self, name, *values):
        variable = (ctypes.c_int * len(values)).in_dll(self._binary, f"standin_{name}")
        before, variable[:] = variable[:], values
        try:
            yield
        finally:
            variable[:] = before


def _card_of(machine, address, size):
    card = machine.device_of(address, size) if address else machine.thread.device
    return -1 if card is None else card


@functools.cache
def _built(prefix, folder):
    path = folder / f"stand-in-{prefix}" / "lib" / FILES[prefix][0]
    path.parent.mkdir(parents=True)
    source = Path(__file__).with_name(f"{prefix}.c")
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", source, "-o", path, "-lm"], check=True)
    return path


@contextlib.contextmanager
def playing(machine, folder):
    prefix = "miopen" if machine.is_hip else "cudnn"
    path = _built(prefix, folder)
    library = StandIn(prefix, path, machine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(FILES[prefix][1], str(path.parents[1]))
        yield library
    assert library.misuses == 0, "something was destroyed twice, or as the wrong kind"
