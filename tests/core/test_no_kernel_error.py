"""The parts of a `NoKernelError`, which the planner and the command line put together anew."""

import pickle

import numpy as np
import pytest

from opdock import CPU, Functional, NoKernelError

X = np.ones(2, np.float32)


def refusal_of(op, **keywords):
    with pytest.raises(NoKernelError) as caught:
        Functional[op](X, **keywords)
    return caught.value


@pytest.mark.parametrize("carry", [lambda error: error, lambda e: pickle.loads(pickle.dumps(e))])
def test_the_message_is_the_call_then_the_reasons_then_the_remedies(registry, carry):
    registry.kernel("Relu", CPU, engine="ACME", accepts=lambda call: "is (so): shy")(lambda x: x)
    error = carry(refusal_of("Relu", engine="ACME"))
    assert error.problem == "Relu(X: float32[2]) cannot run on cpu:0 with engine ACME"
    assert error.refusals["ACME"] == "is (so): shy"
    assert error.refusals["NUMPY"] == "can run it, but was not asked for"
    assert str(error).splitlines() == [error.problem, *error.reasons, error.remedies["engine"]]


class OwnError(NoKernelError):
    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize("kind", [NoKernelError, OwnError])
@pytest.mark.parametrize("text", ["needs a licence", "needs a licence\nBuy one."])
def test_all_of_a_plugins_own_text_is_kept(registry, kind, text):
    @registry.op("acme.Licensed")
    def licensed(x):
        raise kind(text)

    assert pickle.loads(pickle.dumps(kind(text))).args == (text,)
    reasons = [line.strip() for line in refusal_of("acme.Licensed").reasons]
    assert reasons == ["Its body cannot run either:", *text.splitlines()]
