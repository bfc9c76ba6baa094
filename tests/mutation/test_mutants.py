import collections

import numpy as np
import pytest

import opdock
from mutation import campaign, judging
from mutation.mutants import Mutant, mutant
from mutation.originals import TEXTS, original


@pytest.mark.parametrize(
    ("device", "seeds"),
    [
        ("cpu", (0, 100)),
        pytest.param("cpu", (100, 900), marks=pytest.mark.slow),
        pytest.param("cuda", (0, 300), marks=pytest.mark.slow),
        pytest.param("hip", (300, 600), marks=pytest.mark.slow),
    ],
)
def test_a_mutant_is_answered_alike_by_both_engines_or_refused_with_a_reason(device, seeds):
    verdicts = list(campaign.verdicts(*seeds, device))
    failures = [campaign.report(verdict) for verdict in verdicts if "kind" in verdict]
    assert not failures, "\n".join(failures)
    outcomes = collections.Counter(verdict["outcome"] for verdict in verdicts)
    assert min(outcomes["answered"], outcomes["refused"]) > len(range(*seeds)) / 5


@pytest.mark.parametrize("name", TEXTS)
def test_the_originals_are_sound(name):
    model, feeds = original(name)
    results = opdock.Session(model, engine="NUMPY,DEFAULT").run(None, feeds)
    assert len(results) == len(model.graph.output) > 0


def test_a_seed_gives_one_mutant():
    assert [mutant(seed).content for seed in range(20)] == [mutant(s).content for s in range(20)]


def _raising(error):
    def relu(x):
        raise error

    return relu


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (np.abs, "the engines disagree"),
        (_raising(ValueError()), "only JIT refuses"),
        (_raising(AttributeError()), "names no cause"),
        (_raising(MemoryError()), "only the memory cap"),
    ],
)
def test_a_planted_fault_is_found(registry, kernel, kind):
    registry.kernel("Relu", "cpu", engine="FAULTY")(lambda x: kernel(x))
    model, feeds = original("perceptron")
    sound = Mutant("perceptron", model, feeds, mutant(0).chance, [], model.SerializeToString())
    with pytest.raises(judging.Failure, match=kind):
        judging.judge(sound)
