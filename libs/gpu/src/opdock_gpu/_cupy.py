"""CuPy, imported on first use: that takes half a second, and listing operators must not need it."""

import importlib
import sys
from typing import Any


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        # Tools that inspect an object ask for these, and must not set off the import.
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return getattr(sys.modules["cupy"], name)
        except (KeyError, AttributeError):
            # This also waits for an import that another thread has begun.
            return getattr(importlib.import_module("cupy"), name)


cupy: Any = _Lazy()
