"""Planning pauses Python's cycle collector, and leaves it as it found it."""

import gc
import os

import numpy as np
import pytest

import opdock
from opdock import Functional as F
from opdock_graph._runtime.collector import collector_paused


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_session_leaves_the_collector_as_it_was(is_enabled):
    x = np.ones(3, np.float32)
    graph = opdock.trace(lambda x: F.Relu(x), x=x)
    (gc.enable if is_enabled else gc.disable)()
    try:
        opdock.Session(graph).run(None, {"x": x})
        assert gc.isenabled() == is_enabled
        with pytest.raises(opdock.ModelError):
            opdock.Session(b"no model")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_planning_collects():
    with collector_paused():
        assert not gc.isenabled()
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0
