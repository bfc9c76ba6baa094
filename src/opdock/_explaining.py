"""Put any exception into words for a user."""

from opdock_core import OpdockError


def explain(error: BaseException) -> str | None:
    """Return the cause and the remedy, or None for an error that nobody foresaw."""
    if isinstance(error, OpdockError):
        return str(error)
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return f"Out of memory{detail}. Use smaller inputs, or a machine with more memory."
    if isinstance(error, RecursionError):
        return "The model is nested too deeply for Python's stack. Flatten its subgraphs."
    if isinstance(error, OSError) and error.strerror and error.filename is not None:
        return f"Cannot use {error.filename!r}: {error.strerror}."
    return None
