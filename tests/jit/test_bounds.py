import sys

import pytest

from jit.comparing import seeds
from jit.processes import PATIENCE, run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


@pytest.mark.slow
def test_no_kernel_reads_or_writes_outside_its_arrays():
    # The seeds are those of other tests, whose machine code is in the cache by now or soon will be.
    script = """
        from jit.cases import CASES
        from jit.comparing import check_eagerly, check_session, seeds
        from jit.guarded_memory import GuardedAllocator
        from jit.random_graphs import check_graph
        from jit.repeated_matmuls import check_repeated_matmul

        opdock.registry.set_allocator("cpu", allocator := GuardedAllocator(), priority=100)
        checks = [(check_graph, seed, 4) for seed in seeds(8)]
        checks += [(check_repeated_matmul, seed) for seed in seeds(12)]
        for op in sorted(CASES):
            checks += [(check_eagerly, op, 3 * seed, 4) for seed in seeds()]
            checks += [(check_session, op, 3 * seed + 1, 1) for seed in seeds()]
        for check, *arguments in checks:
            print(check.__name__, arguments, flush=True)
            for allocator.at_start in (False, True):
                check(*arguments, allocator.copy_of)
    """
    run_python(script, patience=PATIENCE * len(seeds()))


def test_the_guard_pages_catch_a_read_of_one_float_too_many():
    script = """
        from jit.guarded_memory import GuardedAllocator

        x = GuardedAllocator().copy_of(np.ones(5, np.float32))
        F.Relu(x, engine="JIT")
        if os.fork() == 0:
            import resource
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            faulthandler.disable()
            F.Relu(np.lib.stride_tricks.as_strided(x, (6,)), engine="JIT")
            os._exit(0)
        print(os.WTERMSIG(os.wait()[1]) in (signal.SIGSEGV, signal.SIGBUS))
    """
    assert run_python(script) == "True"
