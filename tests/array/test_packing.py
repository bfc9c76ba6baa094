import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from one_node import assert_same, codes, model_of, run, run_everywhere
from opdock import OpdockError

LAYOUTS = [
    *({"bits": bits} for bits in range(1, 9)),
    *({"radix": r, "group_size": g} for r, g in [(3, 5), (4, 2), (7, 3), (256, 7), (3, 39)]),
]
#: Values and bytes in a block, from the operator's text.
FORMATS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq2_xxs": (256, 66),
    "iq2_xs": (256, 74),
    "iq3_xxs": (256, 98),
    "iq1_s": (256, 50),
    "iq4_nl": (32, 18),
    "iq3_s": (256, 110),
    "iq2_s": (256, 82),
    "iq4_xs": (256, 136),
    "iq1_m": (256, 56),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
}


def packed_row(row, radix, group_size, word):
    """The operator's text, with Python's unbounded integers."""
    width = (radix**group_size - 1).bit_length()
    stream = sum(
        code * radix ** (i % group_size) << (i // group_size * width) for i, code in enumerate(row)
    )
    words = -(-(-(-len(row) // group_size) * width) // (8 * word.itemsize))
    return np.frombuffer(stream.to_bytes(words * word.itemsize, "little"), word)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("word", ["uint8", "uint32"])
@pytest.mark.parametrize("count", [0, 1, 83])
def test_packing_follows_the_text_and_unpacking_undoes_it(layout, word, count):
    radix, group_size = layout.get("radix") or 2 ** layout["bits"], layout.get("group_size", 1)
    x = (codes(np.uint16, count, 2) % radix).astype(np.uint8)
    x[:, 1] = radix - 1
    rows = [packed_row(row, radix, group_size, np.dtype(word)) for row in x.T.tolist()]
    output_type = getattr(TensorProto, word.upper())
    packed = run_everywhere("Pack", x, axis=0, output_type=output_type, **layout)
    assert_same(packed, np.stack(rows, axis=1))
    assert_same(run_everywhere("Unpack", packed, np.int64(count), axis=-2, **layout), x)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, "set either"),
        ({"bits": 2, "radix": 4, "group_size": 1}, "set either"),
        ({"bits": 9}, "from 1 to 8"),
        ({"radix": 2, "group_size": 63}, "out of range"),
        ({"bits": 8}, "takes 3 words, but axis 0 has 2"),
    ],
)
def test_impossible_layouts_are_refused(layout, message):
    with pytest.raises(OpdockError, match=message):
        run("Unpack", np.uint8([1, 2]), np.int64(3), **layout)


@pytest.mark.parametrize("name", FORMATS)
def test_each_gguf_format_decodes_random_bytes_as_onnx_does(name):
    values, nbytes = FORMATS[name]
    x = codes(np.uint8, 2 * 600 * nbytes)[::2]
    attributes = {"format": f"gguf:{name}", "shape": [3, 200 * values]}
    model, feeds = model_of("DequantizePacked", x, opsets={"": 29}, **attributes)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    y = run_everywhere("DequantizePacked", x, **attributes)
    assert_same(y, expected)
    assert_same(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("gguf:Q4_0", [32], "is unknown"),
        ("gguf:q4_0", [2, 16], "multiple of 32"),
        ("gguf:q4_0", [64], "36 bytes"),
    ],
)
def test_a_payload_that_does_not_fit_its_format_is_refused(name, shape, message):
    with pytest.raises(OpdockError, match=message):
        run("DequantizePacked", np.zeros(18, np.uint8), format=name, shape=shape)
