"""Arrays of a stand-in card beside guard pages, where a stray access ends the process."""

from jit.guarded_memory import GuardedAllocator


def on_card(gpu, x, at_start):
    """Return a copy that begins at a guard page, or ends at one. A real card has none."""
    if gpu.machine is None:
        return gpu.to_device(x)
    allocator = GuardedAllocator()
    allocator.at_start = at_start
    host, cuda = allocator.copy_of(x), gpu.cupy.cuda
    gpu.machine.blocks[host.ctypes.data] = 0, x.nbytes, None
    memory = cuda.UnownedMemory(host.ctypes.data, x.nbytes, host, 0)
    return gpu.cupy.ndarray(x.shape, x.dtype, cuda.MemoryPointer(memory, 0))
