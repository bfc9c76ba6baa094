"""Check one of ONNX Runtime's own operators against ONNX Runtime."""

import opdock
from one_node import assert_same, model_of, session_of

MS = "com.microsoft."


def check(op, *inputs, tolerance=2e-5, expected=None, opset=None, **keywords):
    """As a call, as a model, and as a model whose inputs have no declared sizes.

    A name that starts with a dot is in the default domain, at `opset` if that is given.
    `expected` serves where ONNX Runtime has no kernel for the CPU.
    """
    op = op.removeprefix(".") if op.startswith(".") else MS + op
    model, feeds = model_of(op, *inputs, opsets=opset and {"": opset}, **keywords)
    expected = expected or session_of(model).run(None, feeds)
    eager = (opdock.Functional.opset(opset) if opset else opdock.Functional)[op](
        *inputs, **keywords
    )
    attempts = [eager if isinstance(eager, tuple) else [eager]]
    attempts.append(opdock.Session(model, engine="NUMPY").run(None, feeds))
    for declared in model.graph.input:
        for dimension in declared.type.tensor_type.shape.dim:
            dimension.Clear()
    attempts.append(opdock.Session(model, engine="NUMPY").run(None, feeds))
    for results in attempts:
        for pair in zip(results, expected, strict=True):
            assert_same(*pair, tolerance)
