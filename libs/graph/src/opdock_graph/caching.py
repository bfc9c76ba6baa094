"""The cache on disk, for the command line and for a back end whose code a stored plan holds.

This module is not stable. It imports nothing of the planner.
"""

from pathlib import Path

from opdock_core import ArgumentError
from opdock_graph._cache.background import abandon, defer, finish, is_worker, may_defer, spare_cores
from opdock_graph._cache.folder import entries, folder_for, root
from opdock_graph._cache.installed import processor
from opdock_graph._cache.plan_file import digest_of
from opdock_graph._cache.progress import following, report_progress
from opdock_graph._fusion.disk_cache import cached_binary, is_cached
from opdock_graph._runtime.stopping import check_stop
from opdock_graph._stored_plans.store import label_of, max_plan_bytes

__all__ = [
    "abandon",
    "cached",
    "cached_binary",
    "check_stop",
    "defer",
    "digest_of",
    "finish",
    "following",
    "is_cached",
    "is_worker",
    "label_of",
    "max_plan_bytes",
    "may_defer",
    "processor",
    "report_progress",
    "root",
    "spare_cores",
]


def cached(kind: str) -> list[tuple[int, int, Path]]:
    """Return the time in nanoseconds, the size and the path of each of "plans", or of "jit"."""
    if not (root() / kind).exists():
        return []
    if (folder := folder_for(kind)) is None:
        raise ArgumentError(
            f"{root() / kind} is not used, since it is no folder or another user can write to it. "
            "Remove it, or set OPDOCK_CACHE_DIR to a folder of your own."
        )
    return entries(folder)
