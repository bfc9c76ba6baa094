"""Integers, positions and gathers in generated kernels."""

import numpy as np
import pytest

from gpu.kernels.checking import check, check_fused, each_warp, normal, run
from jit import typed
from opdock import Functional as F
from opdock_graph.fuser import DTYPES

SLOW = [pytest.param(name, marks=pytest.mark.toolchains) for name in sorted(DTYPES - {"int64"})]


@pytest.mark.parametrize("dtype", ["int64", *SLOW])
def test_each_emitter_agrees_with_the_table(gpu, monkeypatch, dtype):
    typed.check_scalar_ops(gpu.registry, monkeypatch, dtype, gpu.device_type)


def test_a_mask_from_ids_that_chooses_between_sin_and_cos_is_one_step(gpu):
    typed.check_masked_wave(gpu.session)


@each_warp
def test_rows_of_wide_numbers_are_reduced_exactly(gpu):
    x = np.random.default_rng(0).integers(-(1 << 62), 1 << 62, (3, 2100))
    check_fused(gpu, lambda x: (F.ReduceSum(x, [1]), F.ReduceMax(x, [1])), x=x)


def test_a_gather_is_fused_into_a_norm_and_into_a_split_reduction(gpu):
    def model(table, ids):
        rows = F.LayerNormalization(F.Gather(table, ids), np.ones(12, np.float32))
        return rows, F.ReduceMax(F.Gather(F.Reshape(table, [-1]), F.Tile(ids, [3700])))

    session = check_fused(gpu, model, table=normal(30, 12), ids=np.arange(-18, 18))
    assert len(session.placement()) == 1


@pytest.mark.parametrize("index", [3, -4, 1 << 40])
def test_a_bad_index_is_an_error_at_the_next_wait_and_only_then(gpu, index):
    with pytest.raises(IndexError, match="Gather had an index out of range"):
        run(gpu, "Gather", normal(3, 8), np.array([0, index]))
    check(gpu, "Gather", normal(3, 8), np.array([-3, 2]))


def test_an_empty_axis_cannot_be_indexed(gpu):
    with pytest.raises(IndexError, match="axis of size 0"):
        run(gpu, "Gather", normal(0, 8), np.array([0]))
