"""Our signatures and enums against the header of a real MIOpen, where one is installed."""

import ctypes
import re
from pathlib import Path

import pytest

from opdock_rocm._installation import MIOPEN, find_library
from opdock_rocm._miopen import convolution, layers, loading

pytestmark = pytest.mark.toolchains

C_TYPES = {
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "double": ctypes.c_double,
}
ENUMS = {
    "miopenHalf": layers.DATA_TYPES["float16"],
    "miopenFloat": layers.DATA_TYPES["float32"],
    "miopenBFloat16": layers.DATA_TYPES["bfloat16"],
    "miopenPoolingMax": layers.POOLINGS["max"],
    "miopenPoolingAverage": layers.POOLINGS["average"],
    "miopenPoolingAverageInclusive": layers.POOLINGS["average with padding"],
    "miopenActivationLOGISTIC": layers._LOGISTIC,
    "miopenActivationTANH": layers._TANH,
    "miopenActivationRELU": layers._RELU,
    "miopenActivationELU": layers._ELU,
    "MIOPEN_SOFTMAX_ACCURATE": layers._SOFTMAX_ACCURATE,
    "MIOPEN_SOFTMAX_LOG": layers._SOFTMAX_LOG,
    "MIOPEN_SOFTMAX_MODE_INSTANCE": layers._SOFTMAX_INSTANCE,
    "MIOPEN_SOFTMAX_MODE_CHANNEL": layers._SOFTMAX_CHANNEL,
    "miopenBNSpatial": layers._BATCH_NORM_SPATIAL,
    "miopenConvolution": convolution.CROSS_CORRELATION,
    "miopenStatusBadParm": convolution._BAD_PARAMETER,
}


@pytest.fixture(scope="module")
def header():
    try:
        library = find_library(MIOPEN)
    except OSError as error:
        pytest.skip(str(error))
    # Debian keeps the library where the loader finds it, and the header with the system's.
    root = Path(library).parents[1] if library else Path("/usr")
    if not (path := root / "include/miopen/miopen.h").exists():
        pytest.skip(f"there is no {path}")
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", path.read_text(), flags=re.S)


def test_our_enums_are_those_of_the_header(header):
    theirs = {name: int(n) for name, n in re.findall(r"\b(\w+)\s*=\s*(\d+)\s*[,}]", header)}
    assert {name: theirs[name] for name in ENUMS} == ENUMS


@pytest.mark.parametrize("name", loading._SIGNATURES)
def test_our_signatures_are_those_of_the_header(header, name):
    enum_types = set(re.findall(r"typedef enum\s*{[^}]*}\s*(\w+)", header))
    objects = re.findall(r"MIOPEN_DECLARE_OBJECT\((\w+)\)", header)
    pointers = {"miopenAcceleratorQueue_t", *(f"{each}_t" for each in objects)}

    def c_type(declaration):
        base = declaration.replace("const ", " ").split()[0]
        if "*" in declaration or "[" in declaration or base in pointers:
            return ctypes.c_void_p
        return ctypes.c_int if base in enum_types else C_TYPES[base]

    result, parameters = re.search(rf"(\w+\*?)\s+miopen{name}\(([^)]*)\)", header).groups()
    ours, our_parameters = loading._SIGNATURES[name]
    assert ours == (ctypes.c_char_p if result == "char*" else c_type(result))
    assert list(our_parameters) == [c_type(each) for each in parameters.split(",")]
