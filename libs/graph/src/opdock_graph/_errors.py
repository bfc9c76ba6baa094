"""The errors of graphs."""

from opdock_core import OpdockError


class ModelError(OpdockError, ValueError):
    """A model cannot be read, or is not a valid graph."""


class UnknownError(OpdockError, TypeError):
    """A dtype, rank or size was needed that is known only when the graph runs."""


class UnfusibleError(OpdockError):
    """A region of control flow cannot run on such inputs, and must be run step by step."""


class NotStoredError(OpdockError):
    """A stored plan lacks what a run needs, so the model must be planned after all."""


class UnstorableError(OpdockError):
    """A plan has a part that is no plain data. The message says which."""
