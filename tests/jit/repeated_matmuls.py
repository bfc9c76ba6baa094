"""Random matmuls whose B is repeated and reshaped, and whose A often has one row."""

import math
import random

import numpy as np

import opdock
from jit.comparing import assert_close, session_of
from one_node import normal
from opdock import Functional as F


def _spelling(chance, shape):
    """Return operators and their further arguments, which repeat an array and then rearrange it."""
    at, repeats = chance.choice([1, 2, 2, 2, 3]), chance.choice([2, 3, 9])
    shape = [*shape[:at], repeats, *shape[at:]]
    steps = [("Unsqueeze", [[at]], {}), ("Expand", [shape], {})]
    first = chance.choice([0, at - 1, at - 1, at])
    stop = max(first + 2, min(at + 1, 4))
    shape = [*shape[:first], math.prod(shape[first:stop]), *shape[stop:]]
    steps.append(("Reshape", [shape], {}))
    rank = len(shape)
    if chance.random() < 0.2:
        steps.append(("Slice", [[chance.randrange(2)], [-1], [chance.randrange(rank)]], {}))
    if chance.random() < 0.6:
        turned = [*range(rank - 2), rank - 1, rank - 2]
        perm = turned if chance.random() < 0.7 else chance.sample(range(rank), rank)
        steps.append(("Transpose", [], {"perm": perm}))
    if chance.random() < 0.5:
        factor = normal(1) if chance.random() < 0.7 else None
        steps.append((chance.choice(["Mul", "Div"]) if factor else "Mul", [factor], {}))
    return steps


def check_repeated_matmul(seed, place=np.asarray):
    chance = random.Random(seed)
    source = normal(
        chance.choice([1, 2]), chance.choice([1, 3]), *chance.choices([1, 5, 16, 64], k=2)
    )
    steps, shows = _spelling(chance, source.shape), chance.random() < 0.2

    def spelled(b):
        for op, arguments, attributes in steps:
            b = F[op](b, *(b if x is None else x for x in arguments), **attributes)
        return b

    def model(a, b):
        b = spelled(b)
        return F.Tanh(F.MatMul(a, b)), *([F.Neg(b)] if shows else [])

    *batch, inner, _ = spelled(source).shape
    batch = [size if chance.random() < 0.8 else 1 for size in batch]
    graph = opdock.trace(model, a=("float32", [*batch, "rows", inner]), b=source)
    session, plain = session_of(graph, seed, engine="JIT"), opdock.Session(graph, engine="NUMPY")
    for rows in chance.sample([1, 1, 7], 3):
        feeds = {"a": place(normal(*batch, rows, inner) / (inner + 1)), "b": place(source)}
        assert_close(session.run(None, feeds), plain.run(None, feeds))
