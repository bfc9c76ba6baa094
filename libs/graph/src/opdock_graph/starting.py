"""What a package's lazy imports need, before any other module is loaded. It is not stable."""

from opdock_graph._runtime.collector import collector_paused

__all__ = ["collector_paused"]
