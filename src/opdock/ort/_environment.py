"""ONNX Runtime's functions for the whole process: its version, its log, its seed, its threads."""

import platform
from typing import Any

#: The release whose interface this follows, since programs compare it with ONNX Runtime's.
VERSION = "1.32.0"

_global_threads = 0


def get_version_string() -> str:
    """Return the release of ONNX Runtime whose interface this follows."""
    return VERSION


def get_build_info() -> str:
    """Return a line that says what this is."""
    from opdock import __version__

    return f"opdock {__version__}, with the interface of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    """Print the versions, the platform and the providers. `opdock doctor` says more."""
    from opdock.ort._providers import get_available_providers

    print(get_build_info())
    print("platform:", platform.platform())
    print("providers:", ", ".join(get_available_providers()))


def has_collective_ops() -> bool:
    """Return False: opdock has no operators that span processes."""
    return False


def set_seed(seed: int) -> None:
    """Make the random operators that have no seed repeatable, from now on and in their order."""
    import opdock_array

    opdock_array.seed_unseeded_calls(int(seed))


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Set the thread count of later sessions whose `use_per_session_threads` is false."""
    global _global_threads
    _global_threads = intra_op_num_threads


def global_threads() -> int:
    return _global_threads


def set_default_logger_severity(severity: int) -> None:
    """Do nothing: opdock keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Do nothing: opdock keeps no log."""


def set_default_logger_callback(*arguments: Any, **keywords: Any) -> None:
    """Do nothing: opdock keeps no log."""


def disable_telemetry_events() -> None:
    """Do nothing: opdock has no telemetry."""


def enable_telemetry_events() -> None:
    """Do nothing: opdock has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Do nothing: each plugin finds its own libraries."""


def create_and_register_allocator(memory_info: Any, arena_config: Any) -> None:
    """Do nothing: all sessions already share a device's allocator."""


def create_and_register_allocator_v2(
    provider: str, memory_info: Any, provider_options: Any, arena_config: Any
) -> None:
    """Do nothing: all sessions already share a device's allocator."""
