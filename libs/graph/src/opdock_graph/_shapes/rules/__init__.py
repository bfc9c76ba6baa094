"""One rule per operator for dtypes, shapes and small integer values, shared by all engines."""

import importlib
import pkgutil

from opdock_graph._shapes.rules._table import CONTENTS, DTYPES, SHAPES, Several

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

__all__ = ["CONTENTS", "DTYPES", "SHAPES", "Several"]
