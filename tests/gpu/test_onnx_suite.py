"""ONNX's suite on each vendor, through ONNX's own runner."""

import re
import types
import unittest
import warnings

import pytest
from onnx.backend.test import BackendTest

import opdock.backend
from opdock import NoKernelError

pytestmark = pytest.mark.slow

# These expect the mask that NumPy's generator draws. The stand-in has that, but CuPy does not.
NUMPYS_DRAWS = re.compile(r"test_training_dropout(_default)?(_mask)?_cpu")


def cases_on(gpu, steps, **options):
    """Return the cases by name. As each runs, its placement is added to `steps`."""

    def prepare(model, device, **ignored):
        prepared = opdock.backend.prepare(model, gpu.option, registry=gpu.registry, **options)
        steps.extend(prepared.session.placement())
        return prepared

    backend = types.SimpleNamespace(prepare=prepare, supports_device=lambda device: device == "CPU")
    with warnings.catch_warnings(action="ignore"):
        kinds = BackendTest(backend, __name__).test_cases
    return {
        name.removeprefix("test_").removesuffix("_cpu"): kind(name)
        for title, kind in kinds.items()
        # Those would be downloaded.
        if "RealModel" not in title
        for name in unittest.defaultTestLoader.getTestCaseNames(kind)
        if name.endswith("_cpu") and not NUMPYS_DRAWS.fullmatch(name)
    }


def outcomes(cases):
    """Return the names that passed, those that were declined, and the errors of the others."""
    from conformance.test_onnx_suite import KNOWN_FAILURES

    passed, declined, failed = [], [], {}
    for name, case in cases.items():
        if not any(re.fullmatch(pattern, name) for pattern in KNOWN_FAILURES):
            try:
                case.debug()
                passed.append(name)
            except NoKernelError:
                declined.append(name)
            except Exception as error:
                failed[name] = f"{type(error).__name__}: {error}"[:400]
    return passed, declined, failed


def test_the_suite_passes_on_the_card_and_the_rest_with_fallback(gpu, every):
    steps = []
    passed, declined, failed = outcomes(dict([*cases_on(gpu, steps).items()][::every]))
    print(f"{gpu.option}: {len(passed)} cases passed, {len(declined)} were declined")
    assert not failed, "\n".join(f"{name}: {error}" for name, error in failed.items())
    assert len(passed) >= (2000 if every == 1 else 1900 / every)
    assert {step.device for step in steps} == {gpu.option}

    cases = cases_on(gpu, [], fallback=True)
    assert outcomes({name: cases[name] for name in declined}) == (declined, [], {})
