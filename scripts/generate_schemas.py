"""Write core's table of standard schemas, and the stub for `Functional`, from `onnx.defs`.

Usage: python scripts/generate_schemas.py
"""

import json
import keyword
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

PACKAGE = Path(__file__).parent.parent / "core/src/opdock_core"
TABLE = PACKAGE / "_schemas/standard.jsonl"
STUB = PACKAGE / "_eager/operators.pyi"
FUNCTIONAL_OPSET = 29
SUMMARIES = Path(__file__).with_name("operator_summaries.txt")
#: opdock's own operators that share ONNX's namespace.
GRADIENTS = ["EluGradient", "ReluGradient", "SigmoidGradient", "TanhGradient"]

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
# Inputs that configure a kernel, rather than feed its arithmetic, and so stay on the host.
HOST_INPUTS = {
    "AffineGrid": "size",
    "BlackmanWindow": "size",
    "CenterCropPad": "shape",
    "Col2Im": "image_shape block_shape",
    "ConstantOfShape": "input",
    "CumProd": "axis",
    "CumSum": "axis",
    "DFT": "dft_length axis",
    "Dropout": "ratio training_mode",
    "Expand": "shape",
    "HammingWindow": "size",
    "HannWindow": "size",
    "If": "cond",
    "Loop": "M cond",
    "MaxRoiPool": "rois",
    "MaxUnpool": "output_shape",
    "MelWeightMatrix": "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz",
    "NonMaxSuppression": "max_output_boxes_per_class iou_threshold score_threshold",
    "OneHot": "depth",
    "Pad": "pads axes",
    "Range": "start limit delta",
    "Reshape": "shape",
    "Resize": "roi scales sizes",
    "RoiAlign": "rois batch_indices",
    "STFT": "frame_step frame_length",
    "SequenceAt": "position",
    "SequenceErase": "position",
    "SequenceInsert": "position",
    "Slice": "starts ends axes steps",
    "Split": "split",
    "SplitToSequence": "split",
    "Squeeze": "axes",
    "Tile": "repeats",
    "TopK": "K",
    "Trilu": "k",
    "Unpack": "count",
    "Unsqueeze": "axes",
    "Upsample": "scales",
    **{f"Reduce{kind}": "axes" for kind in REDUCTIONS},
}
ATTRIBUTE_TYPES = {
    "INT": "int",
    "FLOAT": "float",
    "STRING": "str",
    "INTS": "list[int]",
    "FLOATS": "list[float]",
    "STRINGS": "list[str]",
    "TENSOR": "tensor",
    "SPARSE_TENSOR": "tensor",
    "GRAPH": "graph",
    "TYPE_PROTO": "type",
}
ANNOTATIONS = {"tensor": "Any", "graph": "Any", "type": "Any"}


def type_name(text: str) -> str:
    """Spell an ONNX type as core does: a tensor by its dtype, a container by its kind."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "optional":
        return type_name(inner)
    if kind in ("seq", "map"):
        return {"seq": "sequence", "map": "map"}[kind]
    if inner == "string":
        return inner
    return helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(inner.upper())).name


def default_of(attribute: Any) -> Any:
    if not attribute.default_value.name:
        return None
    value = helper.get_attribute_value(attribute.default_value)
    if value == b"foward":  # So ONNX spells the default direction of GRU's first version.
        return "forward"

    def plain(item: Any) -> Any:
        if isinstance(item, float):
            return float(str(np.float32(item)))
        return item.decode() if isinstance(item, bytes) else item

    return [plain(item) for item in value] if isinstance(value, list) else plain(value)


def describe(schema: Any) -> dict[str, Any]:
    allowed = {c.type_param_str: list(c.allowed_type_strs) for c in schema.type_constraints}
    host = HOST_INPUTS.get(schema.name, "").split()

    def parameter(formal: Any, on_host: bool) -> list[Any]:
        variable = formal.type_str
        if variable not in allowed:
            allowed[variable] = [variable]
        flags = {
            "optional": formal.option.name == "Optional",
            "variadic": formal.option.name == "Variadic",
            "mixed": formal.option.name == "Variadic" and not formal.is_homogeneous,
            "nullable": any(text.startswith("optional") for text in allowed[variable]),
            "host": on_host,
        }
        if flags["variadic"] and formal.min_arity == 0:
            flags["optional"] = True
        return [formal.name, variable, *(flag for flag, is_set in flags.items() if is_set)]

    return {
        "version": schema.since_version,
        "inputs": [parameter(formal, formal.name in host) for formal in schema.inputs],
        "outputs": [parameter(formal, False) for formal in schema.outputs],
        "attributes": [
            [name, ATTRIBUTE_TYPES[attribute.type.name], attribute.required, default_of(attribute)]
            for name, attribute in sorted(schema.attributes.items())
        ],
        "types": {
            variable: " ".join(sorted({type_name(text) for text in texts}))
            for variable, texts in sorted(allowed.items())
        },
    }


def gradient(name: str) -> dict[str, Any]:
    return {
        "version": 1,
        "inputs": [["Y", "T"], ["dY", "T"]],
        "outputs": [["dX", "T"]],
        "attributes": [["alpha", "float", False, 1.0]] if name == "EluGradient" else [],
        "types": {"T": "bfloat16 float16 float32 float64"},
    }


def doc_of(name: str) -> str:
    summary = dict(line.split(": ", 1) for line in SUMMARIES.read_text().splitlines())[name]
    domain, _, bare = name.rpartition(".")
    page = f"https://onnx.ai/onnx/operators/onnx_{domain.replace('.', '')}_{bare}.html"
    return summary if name in GRADIENTS else f"{summary}\n\nONNX's {bare}: {page}"


def collect() -> dict[str, list[dict[str, Any]]]:
    table = defaultdict(list, {name: [gradient(name)] for name in GRADIENTS})
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        table[f"{schema.domain}.{schema.name}".lstrip(".")].append(describe(schema))
    return dict(sorted(table.items()))


def table_text() -> str:
    """One line an operator, so that core parses only those that a program uses."""
    opsets = {domain: newest for domain, (_, newest) in sorted(defs.C.schema_version_map().items())}
    lines = [json.dumps(opsets)]
    rows = ([name, doc_of(name), forms] for name, forms in collect().items())
    lines += [json.dumps(row, separators=(",", ":")) for row in rows]
    return "\n".join(lines) + "\n"


def parameters_of(form: dict[str, Any], first: str) -> str:
    """`first` is the annotation of the first input that is data."""
    parameters, star, loose = ["self"], "*", False
    taken = {attribute[0] for attribute in form["attributes"]}
    data = next((row for row in form["inputs"] if "host" not in row[2:]), None)
    for row in form["inputs"]:
        formal, _, *flags = row
        formal += "_" * (keyword.iskeyword(formal) or formal in taken)
        annotation = first if row is data else "Any"
        loose |= "optional" in flags
        if "variadic" in flags:
            star = f"*{formal}: {annotation}"
        else:
            parameters.append(f"{formal}: {annotation}{' = ...' * loose}")
    if star != "*" or taken:
        parameters.append(star)
    for attribute, kind, required, default in form["attributes"]:
        annotation = ANNOTATIONS.get(kind, kind.replace("list", "Sequence"))
        if not required:
            annotation += " | None = None" if default is None else f" = {json.dumps(default)}"
        parameters.append(f"{attribute}: {annotation}")
    return ", ".join(parameters)


def result_of(name: str, form: dict[str, Any]) -> str | None:
    """Return the type that a call gives for NumPy's arrays, where it is one array or a tuple."""
    rows = [*form["inputs"], *form["outputs"]]
    if any({"sequence", "map"} & {*form["types"][row[1]].split()} for row in rows):
        return "_Array" if name == "Identity" else None
    required = [row for row in form["outputs"] if "optional" not in row[2:]]
    if all("host" in row[2:] for row in form["inputs"]):
        return None
    if "variadic" in form["outputs"][0][2:]:
        return "tuple[_Array, ...]"
    return "_Array" if len(required) <= 1 else None


def methods(name: str, form: dict[str, Any]) -> list[str]:
    has_count = any(attribute[0] == "num_outputs" for attribute in form["attributes"])
    options, doc = "_BareOptions" if has_count else "_Options", json.dumps(doc_of(name))
    general = (
        f"    def {name}({parameters_of(form, 'Any')}, **options: _Unpack[{options}]) -> Any: {doc}"
    )
    if (result := result_of(name, form)) is None:
        return [general]
    parameters = f"{parameters_of(form, '_Array')}, **options: _Unpack[_OnHost]"
    typed = f"    def {name}({parameters}) -> {result}: {doc}"
    return ["    @overload", typed, "    @overload", general]


def stub_text() -> str:
    lines = [
        "# Generated by scripts/generate_schemas.py.",
        "# fmt: off",
        "# ruff: noqa: E501",
        "from collections.abc import Sequence",
        "from typing import Any, TypeAlias, TypedDict, overload",
        "from typing import Unpack as _Unpack",
        "",
        "import numpy as np",
        "",
        "from opdock_core._device import DeviceOption",
        "",
        "_Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]",
        "",
        "class _OnHost(TypedDict, total=False):",
        "    engine: str | None",
        "    engine_options: dict[str, dict[str, Any]]",
        "    out: Any",
        "",
        "class _BareOptions(_OnHost, total=False):",
        "    device_option: DeviceOption | str | None",
        "",
        "class _Options(_BareOptions, total=False):",
        "    num_outputs: int | None",
        "",
        "class StandardOperators:",
    ]
    for name, forms in collect().items():
        forms = [form for form in forms if form["version"] <= FUNCTIONAL_OPSET]
        if "." not in name and forms:
            lines += methods(name, forms[-1])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table_text())
    STUB.write_text(stub_text())
