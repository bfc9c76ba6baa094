"""The errors of graphs."""

from opdock_core import OpdockError


class ModelError(OpdockError, ValueError):
    """A model cannot be read, or is not a valid graph."""


class UnknownError(OpdockError, TypeError):
    """A dtype, rank or size was needed that is known only when the graph runs."""
