"""Old forms that mean the same but are spelled otherwise: mostly attributes that became inputs."""

from typing import Any

import numpy as np

from opdock_core._calls.adapter_table import adapts
from opdock_core._default import Functional as F


def _integers(values: list[int] | None) -> Any:
    return None if values is None else np.array(values, np.int64)


@adapts("ReduceSum Squeeze Unsqueeze", before=13)
@adapts("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare", before=18)
def _axes_as_input(op: str, x: Any, *, axes: list[int] | None, **attributes: Any) -> Any:
    # An empty attribute is an absent one, which for Squeeze is not the same as an empty input.
    return F[op](x, _integers(axes if op == "Unsqueeze" else axes or None), **attributes)


@adapts("Clip", before=11)
def _clip(x: Any, *, min: float | None, max: float | None) -> Any:
    # The defaults stand for the limits of the input's own type, which may be wider.
    limit = np.finfo(np.float32).max
    return F.Clip(x, *(None if b is None or abs(b) == limit else b for b in (min, max)))


@adapts("DFT", before=20)
def _dft(x: Any, length: Any, *, axis: int, **attributes: Any) -> Any:
    return F.DFT(x, length, np.int64(axis), **attributes)


@adapts("GridSample", before=20)
def _grid_sample(x: Any, grid: Any, *, mode: str, **attributes: Any) -> Any:
    return F.GridSample(x, grid, mode=mode.removeprefix("bi"), **attributes)


@adapts("Pad", before=11)
def _pad(x: Any, *, mode: str, value: float, **amounts: list[int]) -> Any:
    (pads,) = amounts.values()
    return F.Pad(x, _integers(pads), value if mode == "constant" else None, mode=mode)


@adapts("Reshape", before=5)
def _reshape(x: Any, *, shape: list[int] | None) -> Any:
    return F.Reshape(x, _integers(shape))


@adapts("Scatter")
def _scatter(x: Any, indices: Any, updates: Any, *, axis: int) -> Any:
    return F.ScatterElements(x, indices, updates, axis=axis)


@adapts("Slice", before=10)
def _slice(x: Any, *, starts: list[int], ends: list[int], axes: list[int] | None) -> Any:
    return F.Slice(x, _integers(starts), _integers(ends), _integers(axes))


@adapts("TopK", before=10)
def _top_k(x: Any, *, k: int, axis: int) -> Any:
    return F.TopK(x, _integers([k]), axis=axis)
