"""Make a damaged model, and feeds for it, from a seed."""

import contextlib
import functools
import math
import random

import attrs
import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from mutation.originals import TEXTS, original

# Sizes in between would be valid, and only slow.
_SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 16, 65]
_HUGE = [2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**61, 2**62, 2**63 - 1, -(2**31), -(2**40), -(2**63)]
_FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, 3.0, 1e-30, 1e12, math.inf, -math.inf, math.nan]
_WORDS = (
    "NOTSET VALID SAME_UPPER SAME_LOWER constant reflect edge wrap linear nearest cubic tanh none "
    "add max mean reverse bidirectional align_corners tf_crop_and_resize not_larger ii->i ...,..."
)
_TEXTS = ["", "\0", 'a"\n}; %x = \\', "é\x1b[2J", *_WORDS.split()]
_DTYPES = ["float32", "float64", "float16", "int64", "int32", "int8", "uint8", "uint64", "bool"]


@attrs.define
class Mutant:
    original: str
    model: onnx.ModelProto
    feeds: dict
    chance: random.Random
    changes: list[str] = attrs.Factory(list)
    content: bytes = b""

    def pick(self, items):
        return self.chance.choice(list(items))

    def integer(self):
        return self.pick(_HUGE if self.chance.random() < 0.3 else _SMALL)

    def graph(self):
        return self.pick(_graphs(self.model.graph))

    def nodes(self):
        homes = [*_graphs(self.model.graph), *self.model.functions]
        return [node for home in homes for node in home.node]

    def name(self):
        names = [name for node in self.nodes() for name in (*node.input, *node.output)]
        return self.pick([*names, "", "nowhere"])


def _graphs(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return [graph, *(each for subgraph in inner for each in _graphs(subgraph))]


def _edited(m, items, draw):
    """Return a list with one item or all changed, or one more, or one fewer."""
    items, how = list(items), m.chance.random()
    if not items or how < 0.1:
        return [*items, draw()]
    if how < 0.3:
        return items[:-1] if how < 0.2 else [draw()] * len(items)
    items[m.chance.randrange(len(items))] = draw()
    return items


def _value(m, kind, old):
    draws = {"INT": m.integer, "FLOAT": lambda: m.pick(_FLOATS), "STRING": lambda: m.pick(_TEXTS)}
    name = AttributeProto.AttributeType.Name(kind)
    return draws[name]() if name in draws else _edited(m, old or [], draws[name[:-1]])


def _set_attribute(m, node, name, kind, old=None):
    value = _value(m, kind, old)
    kept = [each for each in node.attribute if each.name != name]
    kept.append(helper.make_attribute(name, value, attr_type=kind))
    del node.attribute[:]
    node.attribute.extend(kept)
    return f"{node.op_type} {name}={value!r}"


def change_attribute(m):
    node, old = m.pick((node, each) for node in m.nodes() for each in node.attribute)
    return _set_attribute(m, node, old.name, old.type, helper.get_attribute_value(old))


def add_attribute(m):
    node = m.pick(m.nodes())
    name, formal = m.pick(sorted(_schemas()[node.op_type].attributes.items()))
    kind = int(formal.type) if m.chance.random() < 0.9 else m.pick([1, 2, 3, 6, 7, 8])
    return _set_attribute(m, node, name, kind, [1] * m.pick([0, 1, 2, 4]))


def drop_attribute(m):
    node = m.pick(node for node in m.nodes() if node.attribute)
    return (
        f"{node.op_type} loses {node.attribute.pop(m.chance.randrange(len(node.attribute))).name}"
    )


def _changed_array(m, x):
    how = m.chance.random()
    if how < 0.15:
        return x.astype(m.pick(_DTYPES))
    if how < 0.4:
        shape = _edited(
            m, [min(size, 48) for size in x.shape], lambda: m.pick([0, 0, 1, 1, 2, 3, 9])
        )
        return np.resize(x, shape)
    if how < 0.44 and x.ndim:  # An empty array can have any other sizes.
        return np.empty([0, *_edited(m, x.shape[1:], lambda: m.pick([2**20, 2**40]))], x.dtype)
    flat = x.flatten()
    for _ in range(m.pick([1, 1, 2, 4])):
        number = m.pick(_FLOATS) if x.dtype.kind == "f" else m.integer()
        flat[m.chance.randrange(x.size)] = np.array(number).astype(x.dtype)
    return flat.reshape(x.shape)


def _shown(x):
    return f"{x.dtype}{list(x.shape)} {x.ravel().tolist() if x.size <= 8 else ''}"


def change_constant(m):
    tensor = m.pick(m.model.graph.initializer)
    x = _changed_array(m, numpy_helper.to_array(tensor))
    tensor.CopyFrom(numpy_helper.from_array(x, tensor.name))
    return f"{tensor.name} = {_shown(x)}"


def _declare(m, name, fixed):
    x, inputs = m.feeds[name], m.model.graph.input
    for info in [info for info in inputs if info.name == name]:
        inputs.remove(info)
    shape = {"sizes": x.shape, "rank": [None] * x.ndim, "nothing": None}[fixed]
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs.append(helper.make_tensor_value_info(name, code, shape))


def change_feed(m):
    name, fixed = m.pick(m.feeds), m.pick(["sizes", "rank", "rank", "nothing"])
    m.feeds[name] = _changed_array(m, m.feeds[name])
    _declare(m, name, fixed)
    return f"feed {name} = {_shown(m.feeds[name])}, with {fixed} fixed"


def feed_constant(m):
    """What planning would have checked is then left to the run."""
    weights = m.model.graph.initializer
    tensor = weights.pop(m.chance.randrange(len(weights)))
    x = m.feeds[tensor.name] = _changed_array(m, numpy_helper.to_array(tensor))
    _declare(m, tensor.name, m.pick(["sizes", "sizes", "rank"]))
    return f"feed the constant {tensor.name} = {_shown(x)}"


def freeze_feed(m):
    name = m.pick(m.feeds)
    m.model.graph.initializer.append(numpy_helper.from_array(m.feeds.pop(name), name))
    return f"{name} becomes a weight"


def lie_about_weight(m):
    tensor = m.pick(m.model.graph.initializer)
    if m.chance.random() < 0.3:
        tensor.data_type = m.chance.randrange(30)
    else:
        tensor.dims[:] = _edited(m, tensor.dims, m.integer)
    return f"{tensor.name} claims type {tensor.data_type} and shape {tensor.dims}"


def make_sparse(m):
    weights = m.model.graph.initializer
    tensor = weights.pop(m.chance.randrange(len(weights)))
    x = numpy_helper.to_array(tensor)
    parts = [x.ravel(), np.arange(x.size), np.array(x.shape, np.int64)]
    which = m.chance.randrange(3)
    parts[which] = _changed_array(m, parts[which])
    values, indices = (numpy_helper.from_array(part, tensor.name) for part in parts[:2])
    sparse = helper.make_sparse_tensor(values, indices, parts[2].ravel().tolist())
    m.model.graph.sparse_initializer.append(sparse)
    return f"{tensor.name} becomes sparse: {', '.join(map(_shown, parts))}"


def lie_about_value(m):
    graph = m.graph()
    info = m.pick([*graph.input, *graph.output])
    shape = [m.pick([m.integer(), "n", None]) for _ in range(m.pick([0, 1, 2, 3, 4, 70]))]
    code = m.pick([info.type.tensor_type.elem_type, m.chance.randrange(30)])
    info.CopyFrom(helper.make_tensor_value_info(info.name, code, shape))
    if m.chance.random() < 0.2:
        wrap = m.pick([helper.make_sequence_type_proto, helper.make_optional_type_proto])
        info.type.CopyFrom(wrap(info.type))
    return f"{info.name} claims type {code} and shape {shape[:5]}"


def rewire(m):
    node = m.pick(m.nodes())
    side = m.pick([node.input, node.input, node.input, node.output])
    side[:] = _edited(m, side, m.name)
    return f"{node.op_type} goes from {node.input} to {node.output}"


def change_outputs(m):
    outputs = m.graph().output
    names = _edited(m, [info.name for info in outputs], m.name)
    del outputs[:]
    outputs.extend(map(helper.make_empty_tensor_value_info, names))
    return f"a graph returns {names}"


@functools.cache
def _schemas():
    schemas = sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name)
    return {schema.name: schema for schema in schemas}


def change_operator(m):
    node = m.pick(m.nodes())
    fitting = (s for s in _schemas().values() if s.min_input <= len(node.input) <= s.max_input)
    old, schema = node.op_type, m.pick(fitting)
    node.op_type, node.domain = schema.name, schema.domain
    for each in [each for each in node.attribute if each.name not in schema.attributes]:
        node.attribute.remove(each)
    required = (item for item in sorted(schema.attributes.items()) if item[1].required)
    added = [_set_attribute(m, node, name, int(a.type), [1]) for name, a in required]
    return f"{old} becomes {schema.name} {added}"


def change_opset(m):
    entry = m.pick([m.model, *m.model.functions]).opset_import[0]
    entry.version = m.chance.randrange(1, 30) if m.chance.random() < 0.9 else m.integer()
    return f"opset {entry.version}"


def rename(m):
    old, new = m.name(), m.pick(_TEXTS[1:4])
    for node in m.nodes():
        node.name = new
        for side in (node.input, node.output):
            side[:] = [new if name == old else name for name in side]
    for graph in _graphs(m.model.graph):
        for info in (*graph.input, *graph.output, *graph.initializer):
            info.name = new if info.name == old else info.name
    m.feeds = {new if name == old else name: x for name, x in m.feeds.items()}
    return f"{old} is named {new!r}"


def _damage_bytes(m):
    content = bytearray(m.content)
    at, how = m.chance.randrange(min(len(content), 4096)), m.chance.random()
    if how < 0.8:
        content[at] = m.pick([content[at] ^ 1 << m.chance.randrange(8), 0, 0x7F, 0xFF])
    else:
        content[at : at + m.pick([0, 1, len(content)])] = m.chance.randbytes(m.pick([0, 1, 4]))
    m.changes.append(f"bytes at {at}")
    m.content = bytes(content)


_CHANGES = [
    *[change_attribute, change_constant, change_feed] * 4,
    *[add_attribute, feed_constant, change_operator, rewire] * 3,
    *[drop_attribute, freeze_feed, lie_about_weight, make_sparse, lie_about_value],
    *[change_outputs, change_opset, rename],
]


def mutant(seed):
    chance = random.Random(seed)
    name = chance.choice(list(TEXTS))
    model, feeds = original(name)
    m = Mutant(name, onnx.ModelProto.FromString(model.SerializeToString()), dict(feeds), chance)
    in_bytes = chance.random() < 0.15
    count = 0 if in_bytes else chance.choice([1, 1, 1, 2, 2, 3])
    while len(m.changes) < count:
        # A change may not apply: the model may lack what it changes, or have lost it.
        with contextlib.suppress(LookupError, ValueError, TypeError), np.errstate(all="ignore"):
            m.changes.append(chance.choice(_CHANGES)(m))
    m.content = m.model.SerializeToString()
    if in_bytes:
        _damage_bytes(m)
    return m
