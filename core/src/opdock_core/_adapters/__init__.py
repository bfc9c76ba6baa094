"""Adapters: bodies that rewrite old forms of standard operators. Importing adds them to a table."""

from opdock_core._adapters import changed_meanings, changed_signatures, layers

__all__ = ["changed_meanings", "changed_signatures", "layers"]
