"""NumPy, cut down to what CuPy offers, so that portable kernels can be checked without a GPU.

`xp` has only the names and keywords in cupy_names.json. Its arrays do not mix with NumPy's, and
refuse every implicit copy to the host. What would make a GPU wait is noted in `waits`.
"""

import collections
import functools
import json
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

from opdock_simulator._differences import DIFFERENCES

NAMES = json.loads(Path(__file__).with_name("cupy_names.json").read_text())
DTYPES = frozenset([*map(np.dtype, "?bBhHiIlLqQefdFD"), np.dtype(ml_dtypes.bfloat16)])
#: The latest calls that read device data on the host, to return it or to size their result.
waits: collections.deque[str] = collections.deque(maxlen=1024)

#: What new memory is filled with: NaN as a float, and -1 as an integer.
JUNK = 0xFF

_HOST_COPIES = {"dump", "dumps", "flat", "item", "tobytes", "tofile", "tolist"}
_WAITING = {"argwhere", "bincount", "compress", "extract", "flatnonzero", "nonzero", "unique"}
_TAKING_HOST_ARRAYS = {"array", "asanyarray", "asarray"}
_UFUNC_METHODS = {
    "accumulate": {"add", "multiply"},
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply", "maximum", "minimum"},
    "reduceat": {"add"},
}


def _unwrap(value: Any, *, host_allowed: bool = False) -> Any:
    if isinstance(value, StrictArray):
        return value._data
    if isinstance(value, list | tuple):
        items = [_unwrap(item, host_allowed=host_allowed) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("CuPy does not mix its arrays with NumPy's: use xp.asarray")
    return value


def _wrap(kind: Any, value: Any, operands: Any = ()) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return kind._result(np.asarray(value), operands)
    if isinstance(value, list | tuple):
        items = [_wrap(kind, item, operands) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return Namespace(kind, value, f"random.{type(value).__name__}.")
    return value


def _call(
    kind: Any, path: str, function: Callable[..., Any], /, *args: Any, **keywords: Any
) -> Any:
    allowed, name = NAMES.get(path), path.rpartition(".")[2]
    given = len(args) - path.startswith("ndarray.")
    if allowed is not None and (given > len(allowed) or not {*keywords} <= {*allowed}):
        raise TypeError(f"CuPy's {path} takes only {allowed}")
    if name in ("sort", "argsort") and keywords.get("kind") not in (None, "stable"):
        raise ValueError("CuPy has only the stable sort")
    if name in _WAITING or (name == "where" and len(args) == 1):
        waits.append(name)
    unwrap = functools.partial(_unwrap, host_allowed=name in _TAKING_HOST_ARRAYS)
    if name in DIFFERENCES:
        function = functools.partial(DIFFERENCES[name], function)
    result = function(*unwrap(args), **{key: unwrap(v) for key, v in keywords.items()})
    if name in ("empty", "empty_like"):
        result.ravel("K").view(np.uint8).fill(JUNK)
    return _wrap(kind, result, (*args, *keywords.values()))


def _call_method(path: str, method: Any, array: Any, /, *args: Any, **keywords: Any) -> Any:
    result = _call(type(array), path, method, array, *args, **keywords)
    return array if getattr(result, "_data", None) is array._data else result


class _Ufunc:
    def __init__(self, kind: Any, name: str) -> None:
        self._kind, self._name = kind, name

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError(f"CuPy's {self._name} takes arrays and scalars, but no lists")
        return _call(self._kind, self._name, getattr(np, self._name), *args, **keywords)

    def __getattr__(self, method: Any) -> Any:
        if method != "outer" and self._name not in _UFUNC_METHODS.get(method, ()):
            raise AttributeError(f"CuPy does not implement {self._name}.{method}")
        function = getattr(getattr(np, self._name), method)
        return functools.partial(_call, self._kind, f"{self._name}.{method}", function)


class Namespace:
    """The names of `source` that CuPy has too, making arrays of the class `kind`."""

    def __init__(self, kind: Any, source: Any = np, prefix: str = "") -> None:
        self._kind, self._source, self._prefix = kind, source, prefix

    def __getattr__(self, name: str) -> Any:
        path = self._prefix + name
        if path not in NAMES:
            raise AttributeError(f"{path} is not shared by NumPy and CuPy")
        thing = getattr(self._source, name)
        if thing is np.ndarray:
            return self._kind
        if isinstance(thing, ModuleType):
            return Namespace(self._kind, thing, f"{path}.")
        if isinstance(thing, np.ufunc):
            return _Ufunc(self._kind, name)
        if callable(thing) and (path == "random.RandomState" or not isinstance(thing, type)):
            return functools.partial(_call, self._kind, path, thing)
        return _wrap(self._kind, thing) if isinstance(thing, np.ndarray) else thing


class StrictArray:
    """An array on a device. `get` is the only way to its data."""

    __array_ufunc__ = None  # Makes NumPy's scalars and arrays defer to our operators.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Any) -> None:
        if data.dtype not in DTYPES:
            raise TypeError(f"CuPy has no arrays of {data.dtype}")
        self._data = data

    @classmethod
    def _result(cls, data: Any, operands: Any) -> Any:
        return cls(data)

    def get(self) -> Any:
        waits.append("get")
        return self._data.copy()

    def __getattr__(self, name: str) -> Any:
        if name in _HOST_COPIES:
            return getattr(self._on_host(), name)
        path = f"ndarray.{name}"
        if path in NAMES and callable(method := getattr(np.ndarray, name)):
            return functools.partial(_call_method, path, method, self)
        return getattr(Namespace(type(self), self._data, "ndarray."), name)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"StrictArray({self._data!r})"

    def __getitem__(self, index: Any) -> Any:
        return _wrap(type(self), self._data[_index(index)], (self,))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._data[_index(index)] = _unwrap(value)

    def _on_host(self) -> Any:
        """Return a copy for `float(x)` and the like, which portable kernels must not use."""
        raise TypeError("This would copy from the device to the host")

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("This would copy from the device to the host: use opdock.to_numpy")

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self._on_host())))


def _index(index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, StrictArray) and part.dtype == bool for part in parts):
        waits.append("a Boolean index")
    # CuPy copies an index to the device itself. The ellipsis keeps a single element a view.
    parts = _unwrap(parts, host_allowed=True)
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        result = function(*_unwrap(operands[::-1] if reflected else operands))
        return _wrap(type(operands[0]), result, operands)

    return method


def _conversion(function: Callable[..., Any]) -> Any:
    return lambda array: function(array._on_host())


for _kind in (bool, complex, float, int, operator.index):
    setattr(StrictArray, f"__{_kind.__name__}__", _conversion(_kind))
for _name in ("abs", "eq", "ge", "gt", "invert", "le", "lt", "ne", "neg", "pos"):
    setattr(StrictArray, f"__{_name}__", _operator(getattr(operator, _name)))
_ARITHMETIC = ("add", "floordiv", "matmul", "mod", "mul", "pow", "sub", "truediv")
for _name in (*_ARITHMETIC, "and", "lshift", "or", "rshift", "xor"):
    _function = getattr(operator, f"__{_name}__")
    setattr(StrictArray, f"__{_name}__", _operator(_function))
    setattr(StrictArray, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(StrictArray, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))

xp = Namespace(StrictArray)
