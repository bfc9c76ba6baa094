"""Inputs as people have them give the clean result, in a call and in a model, on each engine."""

import numpy as np
import pytest

import opdock
from opdock import Functional as F
from small_models import ramp

X = ramp(5, 19)


def unaligned(x):
    return np.frombuffer(b"-" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "Fortran order": np.asfortranarray,
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "all of those": lambda x: unaligned(x.T[::-1].astype(">f4"))[::-1].T,
    "lists": np.ndarray.tolist,
    "a list of rows": list,
    "memoryview": memoryview,
    "nothing masked": np.ma.array,
}


@pytest.mark.parametrize("engine", ["NUMPY", "JIT"])
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_input_changes_nothing(form, engine):
    session = opdock.Session(opdock.trace(lambda x: F.Add(x, x), x=X), engine=engine)
    keywords = {"engine": engine} if engine == "JIT" else {}
    # Calls with a plain array come first, and leave a shortcut for this shape.
    for x in (X, X, X, *[FORMS[form](X)] * 3):
        for y in (F.Add(x, x, **keywords), session.run(None, {"x": x})[0]):
            np.testing.assert_array_equal(y, 2 * X, strict=True)
            assert type(y) is np.ndarray
            assert y.flags.carray


@pytest.mark.parametrize(
    "text", [np.array(["é"]), np.array(["é".encode()]), np.array(["é".encode()], object)]
)
def test_text_may_be_str_or_bytes(text):
    for _ in range(3):
        assert F.StringConcat(text, text).tolist() == ["éé"]


@pytest.mark.parametrize(
    ("x", "remedy"), [(np.ma.masked_less(X, 0), "filled"), (np.array([1], object), "hold text")]
)
def test_what_would_be_misread_is_refused(x, remedy):
    for _ in range(3):
        F.Identity(np.array(["text"], object))
    with pytest.raises(opdock.ArgumentError, match=remedy):
        F.Identity(x)
