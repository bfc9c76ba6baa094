"""All that differs between vendors in generated kernels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opdock_kernel.classes import frozen


@frozen(kw_only=True)
class LaunchSettings:
    """Threads in a block, and items for each thread by the bytes of an item. All powers of two."""

    threads: int  #: The threads of an elementwise kernel with wide loads.
    items: Mapping[int, int]  #: Its items for each thread.
    #: For an elementwise kernel that has to move its items one by one.
    strided_threads: int
    strided_items: Mapping[int, int]  #: That kernel's items for each thread.
    #: For reductions, softmax and norms.
    row_threads: int


@frozen(eq=False, kw_only=True)
class Toolchain:
    """A vendor's runtime compiler, and what our source needs to suit it."""

    #: Of the library's functions, as in "nvrtcCompileProgram".
    prefix: str
    #: What its functions call the result, as in "nvrtcGetCUBIN".
    binary: str
    #: Returns the library's path or name. It may raise ImportError, OSError or RuntimeError.
    find: Callable[[], str]
    #: How to get the library: the start of a sentence.
    remedy: str
    #: From CuPy's properties of a device to the name that the compiler has for it.
    architecture: Callable[[Mapping[str, Any]], str]
    #: From an architecture to the compiler's options.
    options: Callable[[str], Sequence[str]]
    #: The option that keeps a product and a sum from being rounded as one.
    no_contraction: str
    #: Defines `shuffle_xor`, `float_from_half_bits` and `half_bits_from_float`.
    prelude: str
    #: By how the name of an architecture starts. The longest match counts, and "" matches all.
    launch_table: Mapping[str, LaunchSettings]
    #: A `binary` and options for a card that is newer than the compiler. The driver compiles that.
    portable: tuple[str, Sequence[str]] | None = None

    def settings(self, architecture: str) -> LaunchSettings:
        """Return the row of the launch table for an architecture."""
        return self.launch_table[max(filter(architecture.startswith, self.launch_table), key=len)]


#: By device type, as the plugins have registered them.
TOOLCHAINS: dict[str, Toolchain] = {}
