"""A pytest plugin that keeps the part of tests/jit that `make test-arm` runs under emulation."""

import platform
import re

import pytest

#: For each file, the tests to keep; `*` matches anything. Emulation is slow, so most take only
#: seed 0, for which `session_of` gives Arm's own four lanes.
CUT = {
    "test_accuracy.py": ["*_at_the_edges_of_float32[*-4]", "*_long_sum_*", "*_layer_norm_*"],
    "test_attention.py": ["*_for_any_lengths[plain-0]", "*_repeated_matrices_*[0]"],
    "test_decoders.py": ["*_agree_with_onnx_runtime[1-0-0]", "*_the_largest_terms[1-4-32-*"],
    "test_dtypes.py": ["*_emitter_*", "*_do_not_trap[*", "*_is_one_step*"],
    "test_integer_matmuls.py": ["*_never_saturate[*-0]"],
    "test_operators.py": ["test_eager_calls_*-0]"],
    "test_threads.py": ["*_eight_threads_*", "*_cancel_flag_*"],
    "test_winograd.py": ["*_1d_convolutions_*[3-1]"],
}


def pytest_sessionstart():
    if platform.machine() != "aarch64":
        raise pytest.UsageError(f"This is {platform.machine()}, not aarch64. Run `make test-arm`.")


def pytest_ignore_collect(collection_path):
    """Skip the other files, which may import what the emulator lacks. None leaves it to pytest."""
    name = collection_path.name
    return True if name.startswith("test_") and name not in CUT else None


def pytest_collection_modifyitems(config, items):
    kept = set()
    for file, patterns in CUT.items():
        for pattern in patterns:
            fits = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
            found = [item for item in items if item.path.name == file and fits(item.name)]
            if not found:
                raise pytest.UsageError(f"No test of {file} fits {pattern}. Mend {__file__}.")
            kept.update(found)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
