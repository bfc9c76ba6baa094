"""A program, written as IR, that applies each scalar operator of a dtype to each pair of edges."""

import itertools

import numpy as np

from jit import typed
from opdock import as_dtype
from opdock_kernel import emitting as ir
from opdock_kernel.scalar_ops import SCALAR_OPS


def uses_of(dtype):
    uses = typed.uses_of(dtype)
    return [(op, to) for op, to in uses if op != "sigmoid" and not SCALAR_OPS[op].expansion]


def inputs_of(dtype):
    a, b = map(np.array, zip(*itertools.product(typed.edges(dtype), repeat=2), strict=True))
    return np.arange(len(a)) % 3 == 0, a, b


def program_of(dtype):
    """It takes the inputs, an array for each use, and one to which it writes each edge."""
    i, dtypes = ir.Var("int64", "i0"), ["bool", dtype, dtype]
    inputs = [ir.Array(f"input{n}", each, 1) for n, each in enumerate(dtypes)]
    values = [ir.Var(each, f"value{n}") for n, each in enumerate(dtypes)]
    body = [ir.Load(value, x, (i,), 1) for value, x in zip(values, inputs, strict=True)]
    outputs = [ir.Array(f"y{n}", to, 1) for n, (_, to) in enumerate(uses_of(dtype))]
    for (op, to), y in zip(uses_of(dtype), outputs, strict=True):
        body.append(ir.Store(y, (i,), ir.Apply(to, op, tuple(typed.operands_of(op, *values))), 1))
    edges = ir.Array("edges0", dtype, 1)
    constants = [
        ir.Store(edges, (ir.Const("int64", n),), ir.Const(dtype, edge.item()), 1)
        for n, edge in enumerate(typed.edges(dtype))
    ]
    stages = ir.Stage((i,), (ir.Size(inputs[0], 0),), body), ir.Stage((), (), constants)
    written, faults = (*outputs, edges), (ir.Fault(IndexError, "out of range"),)
    return ir.Program(f"every_{dtype}", (*inputs, *written), frozenset(written), stages, faults)


def outputs_of(dtype):
    count = len(typed.edges(dtype))
    results = [np.zeros(count**2, as_dtype(to)) for _, to in uses_of(dtype)]
    return [*results, np.zeros(count, as_dtype(dtype))]
