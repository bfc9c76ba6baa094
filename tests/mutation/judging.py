"""Run a mutant on both engines, and say what is wrong with the outcome."""

import contextlib
import re
import traceback
from pathlib import Path

import numpy as np

import opdock
from jit.comparing import LANES
from mutation.originals import original

_UNSEEDED = {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomUniform"}
# An error in the last bit of an input can change the results of these by any amount.
_JUMPY = {
    *("ArgMax", "ArgMin", "Ceil", "Floor", "Round", "Sign", "Hardmax", "TopK", "Unique", "Mod"),
    *("Equal", "NonZero", "BitCast", "Sin", "Cos", "Tan"),
}
_ON_A_CARD = (None, "CUDNN,DEFAULT", "CUPY,DEFAULT")


class Failure(Exception):
    """Its first argument is the kind, which is alike for mutants that have one cause."""


def _place(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    ours = [f for f in traceback.extract_tb(error.__traceback__) if "opdock_" in f.filename]
    frame = ours[-1] if ours else frame
    return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}"


def _outcome(mutant, device, engine):
    """Return the outputs, or the error that refused the mutant."""
    try:
        options = {"JIT": {"lanes": mutant.pick(LANES)}}
        how = {"engine_options": options} if device == "cpu" else {"fallback": True}
        session = opdock.Session(mutant.content, device, engine=engine, threads=1, **how)
        if any(change.startswith("feed") for change in mutant.changes):
            # What was compiled for sound inputs is then offered the others.
            with contextlib.suppress(opdock.OpdockError):
                session.run(None, mutant.feeds | original(mutant.original)[1])
        return session.run(None, mutant.feeds)
    except opdock.OpdockError as error:
        cause = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        # A card's memory is limited only by its allocator.
        is_ours = device != "cpu" or re.search("OPDOCK_MAX_|64 bits", str(cause))
        if isinstance(cause, MemoryError) and not is_ours:
            raise Failure(f"only the memory cap stopped it: {_place(cause)}", error) from error
        if isinstance(cause, AttributeError | NameError | AssertionError | RecursionError):
            if not isinstance(cause, opdock.OpdockError):
                raise Failure(f"the message names no cause: {_place(cause)}", error) from error
        return error
    except Exception as error:
        raise Failure(_place(error), error) from error


def _difference(found, wanted, values):
    if isinstance(wanted, list):
        if not isinstance(found, list) or len(found) != len(wanted):
            return "lengths"
        pairs = zip(found, wanted, strict=True)
        return next(filter(None, (_difference(*pair, values) for pair in pairs)), None)
    if not isinstance(wanted, np.ndarray):
        return None if type(found) is type(wanted) else "types"
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return f"{found.dtype}{found.shape} for {wanted.dtype}{wanted.shape}"
    if not values or not wanted.size:
        return None
    if wanted.dtype.kind == "f":
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
        tolerance = 1e-2 if wanted.itemsize == 2 else 1e-3
        same = np.isclose(found, wanted, tolerance, tolerance * scale, equal_nan=True)
        # Near the largest float32, the order of a sum decides whether it overflows.
        same |= (abs(found) > 1e30) & np.isfinite(found) & ~np.isfinite(wanted)
        same |= (abs(wanted) > 1e30) & np.isfinite(wanted) & ~np.isfinite(found)
    else:
        same = (found == wanted) | (found != found)
    return None if same.all() else f"{found[~same][:4]} for {wanted[~same][:4]}"


def _has_one_answer(mutant, outputs):
    """Whether the engines must agree on values, and not only on dtypes and shapes."""
    new = {change.split()[2] for change in mutant.changes if " becomes " in change}
    ops = {node.op_type.removesuffix("Like") for node in mutant.nodes()}
    if mutant.original in ("winograd", "transposed"):  # There JIT spreads a NaN further.
        return all(isinstance(y, np.ndarray) and (abs(y.astype("d")) < 1e9).all() for y in outputs)
    given = (
        each for node in mutant.nodes() if node.op_type == "Attention" for each in node.attribute
    )
    if any(each.name == "scale" and 1e6 < abs(each.f) < np.inf for each in given):
        return False  # Rounding then decides between keys whose scores are equal.
    return not (ops & _UNSEEDED or new & _JUMPY)


def judge(mutant, device="cpu"):
    """Return "answered" or "refused", or raise `Failure`."""
    plain = _outcome(mutant, "cpu", "NUMPY,DEFAULT")
    if device != "cpu" and isinstance(plain, MemoryError):
        return "refused"  # The stand-ins would take for ever where a card would not.
    fused = _outcome(mutant, device, None if device == "cpu" else mutant.pick(_ON_A_CARD))
    errors = [x for x in (plain, fused) if isinstance(x, Exception)]
    # The engines need different amounts of memory.
    if len(errors) == 2 or any(isinstance(error, MemoryError) for error in errors):
        return "refused"
    if errors:
        engine = "NUMPY" if errors[0] is plain else "JIT" if device == "cpu" else device
        raise Failure(f"only {engine} refuses a mutant of {mutant.original}", errors[0])
    with np.errstate(all="ignore"):
        if difference := _difference(fused, plain, _has_one_answer(mutant, plain)):
            raise Failure(f"the engines disagree on a mutant of {mutant.original}", difference)
    return "answered"
