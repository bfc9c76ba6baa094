"""Hold JIT to NUMPY. OPDOCK_TEST_SEEDS=START:STOP tries other seeds, or many more."""

import os
import random

import numpy as np

from jit.cases import samples
from opdock import Functional, Graph, Node, Session, Value

LANES = (4, 8, 16)


def seeds(default=1):
    """Return `default` seeds for each unit of OPDOCK_TEST_SEEDS."""
    start, stop = map(int, os.environ.get("OPDOCK_TEST_SEEDS", "0:1").split(":"))
    return range(start * default, stop * default)


def call(op, inputs, attributes, engine):
    results = Functional[op](*inputs, engine=engine, **attributes)
    return list(results) if isinstance(results, tuple) else [results]


def assert_close(actual, expected, scale=1.0):
    assert len(actual) == len(expected)
    for found, wanted in zip(actual, expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=5e-5 * scale)
        else:
            np.testing.assert_array_equal(found, wanted)


def engines(session):
    return {step.engine for step in session.placement()}


def session_of(graph, seed=0, **keywords):
    """Each six seeds in a row go through all the vector widths, on one thread and on two."""
    options = {"JIT": {"lanes": LANES[seed % 3]}}
    return Session(graph, threads=1 + seed % 2, engine_options=options, **keywords)


def declared(name, arrays, fixes=True):
    """Describe an input, fixing the sizes that all of `arrays` share."""
    sizes = zip(*(x.shape for x in arrays), strict=True)
    shape = tuple(each[0] if fixes and len(set(each)) == 1 else None for each in sizes)
    return Value(name, arrays[0].dtype, shape)


def one_node(op, calls, attributes, fixes=True, keeps=(0,)):
    """Return a graph for these calls. With `fixes`, what they all share is made constant."""
    names, inputs, constants = [], [], {}
    for position, arrays in enumerate(zip(*calls, strict=True)):
        names.append(name := "" if arrays[0] is None else f"x{position}")
        steady = fixes and position not in keeps
        if name and steady and all(np.array_equal(x, arrays[0]) for x in arrays):
            constants[name] = arrays[0]
        elif name:
            inputs.append(declared(name, arrays, fixes))
    count = 3 if op == "DynamicQuantizeLinear" else attributes.get("num_outputs", 1)
    outputs = [f"y{index}" for index in range(count)]
    if op == "Split" and names[1]:
        attributes = {"axis": attributes["axis"]}
    if op != "Split":
        attributes = {name: x for name, x in attributes.items() if name != "num_outputs"}
    node = Node(op, names, outputs, attributes, name="tested")
    return Graph([node], inputs, map(Value, outputs), constants)


def feeds_of(graph, inputs):
    return {value.name: inputs[int(value.name[1:])] for value in graph.inputs}


def _magnitude(op, inputs):
    """Sums of many terms cancel, and NumPy's are only float32."""
    return max(1.0, inputs[0].size ** 0.5 / 10) if op.startswith(("Reduce", "Global")) else 1.0


def _check(op, inputs, attributes, run, place):
    try:
        actual = run([x if x is None else place(x) for x in inputs])
        assert_close(actual, call(op, inputs, attributes, "NUMPY"), _magnitude(op, inputs))
    except Exception as error:
        shown = [x if x is None or x.size < 7 else f"{x.dtype}{list(x.shape)}" for x in inputs]
        error.add_note(f"{op} {attributes} {shown}")
        raise


def check_eagerly(op, seed, count, place=np.asarray):
    calls, attributes = samples(op, seed, count)
    for inputs in calls:
        _check(op, inputs, attributes, lambda given: call(op, given, attributes, "JIT"), place)


def check_session(op, seed, count, place=np.asarray):
    """One session serves all the samples, so a program made for one is offered the next."""
    calls, attributes = samples(op, seed, count)
    chance = random.Random(f"{op} {seed}")
    keeps = [chance.choice([0, len(calls[0]) - 1]) if op in ("Gather", "MatMul") else 0]
    graph = one_node(op, calls, attributes, count == 1 or chance.random() < 0.7, keeps)
    session = session_of(graph, chance.randrange(6), engine="JIT")
    for inputs in calls + chance.sample(calls, count // 2):
        _check(op, inputs, attributes, lambda x: session.run(None, feeds_of(graph, x)), place)
    assert engines(session) == {"JIT"}
