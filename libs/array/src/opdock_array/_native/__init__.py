"""Operators written in the kernel language, from one source for the CPU and the GPUs.

The kernels in `_ops` are their reference. They share with those only the reading of attributes and
the checks of shapes. This module loads none of them: each waits until a node needs it.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from opdock_array._table import Array, Namespace
from opdock_core import Call
from opdock_kernel.classes import frozen

#: From a shape and a dtype to a new array on the device.
Empty: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]

_FLOATS = frozenset(["float16", "bfloat16", "float32", "float64"])
_NUMBERS = _FLOATS | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_BRANCH_MEMBER = 6
#: The contests of each pair of classes are held in private memory.
_MAX_CLASSES = 32


@frozen
class NativeOperator:
    """One operator, and the calls of it that its kernels take."""

    #: The module here, and its function from a namespace, an `Empty` and the attributes to the
    #: function of the inputs.
    where: str
    #: Those of the first input.
    dtypes: frozenset[str]
    check: Callable[[Call], str | None] = lambda call: None
    #: Whether it has enough independent programs to fill a GPU.
    is_wide: Callable[[Call], bool] = lambda call: True

    def has_alternative(self, xp: Namespace) -> bool:
        """Whether its reference runs there too. That of a classifier needs the host."""
        return xp is np or not self.where.endswith(".classifier")

    def declines(self, call: Call, xp: Namespace) -> str | None:
        """Say why it does not take a call on the device of this namespace, as `accepts` does."""
        dtypes = [spec.type_name for spec in call.inputs if spec]
        if dtypes[0] not in self.dtypes:
            return f"takes {', '.join(sorted(self.dtypes))}"
        if xp is not np and call.attributes.get("classlabels_strings"):
            return "has no arrays of strings"
        if xp is not np and not call.by_name and not self.is_wide(call):
            return "would use few of a GPU's threads, and was not asked for by name"
        return self.check(call)

    def prepare(self, xp: Namespace, empty: Empty, attributes: Mapping[str, Any]) -> Any:
        """Return the function from a node's inputs to its outputs."""
        module, _, name = self.where.partition(".")
        family = importlib.import_module(f"{__name__}.{module}")
        return getattr(family, name)(xp, empty, **attributes)


def _without_sets(call: Call) -> str | None:
    modes = call.attributes["nodes_modes"]
    is_array = isinstance(modes, np.ndarray)
    has_sets = (modes == _BRANCH_MEMBER).any() if is_array else "BRANCH_MEMBER" in (modes or ())
    return "does not test membership of a set" if has_sets else None


def _with_support_vectors(call: Call) -> str | None:
    counts = call.attributes.get("vectors_per_class") or [call.attributes.get("n_supports", 0)]
    if len(counts) > _MAX_CLASSES:
        return f"takes up to {_MAX_CLASSES} classes"
    return None if sum(counts) > 0 else "leaves a linear model, which has no support vectors"


def _images_or_volumes(call: Call) -> str | None:
    x, grid = call.inputs
    assert x is not None and grid is not None
    if grid.type_name not in _FLOATS or len(x.shape or ()) not in (4, 5):
        return "takes images or volumes"
    return None


def _reduces(call: Call) -> bool:
    return bool(call.attributes["reduction"] != "none")


def _known_reduction(call: Call) -> str | None:
    is_known = call.attributes.get("reduction", "none") in ("none", "add", "mul", "max", "min")
    return None if is_known else "knows the reductions add, mul, max and min"


def _never(call: Call) -> bool:
    return False


_ML = "ai.onnx.ml."
NATIVE_OPERATORS = {
    f"{_ML}TreeEnsemble": NativeOperator("trees.ensemble", _NUMBERS, _without_sets),
    f"{_ML}TreeEnsembleClassifier": NativeOperator("trees.classifier", _NUMBERS, _without_sets),
    f"{_ML}TreeEnsembleRegressor": NativeOperator("trees.regressor", _NUMBERS, _without_sets),
    f"{_ML}SVMClassifier": NativeOperator("svm.classifier", _NUMBERS, _with_support_vectors),
    f"{_ML}SVMRegressor": NativeOperator("svm.regressor", _NUMBERS, _with_support_vectors),
    "GridSample": NativeOperator("grid_sample.grid_sample", _FLOATS, _images_or_volumes),
    "NonMaxSuppression": NativeOperator("selection.suppression", _FLOATS, is_wide=_never),
    "RoiAlign": NativeOperator("roi_align.roi_align", _FLOATS),
    "Scatter": NativeOperator("scatter.elements", _NUMBERS, is_wide=_never),
    "ScatterElements": NativeOperator("scatter.elements", _NUMBERS, _known_reduction, _reduces),
    "ScatterND": NativeOperator("scatter.rows", _NUMBERS, _known_reduction, _reduces),
    "TopK": NativeOperator("selection.top_k", _NUMBERS, is_wide=_never),
}
