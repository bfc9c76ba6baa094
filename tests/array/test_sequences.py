import numpy as np
import pytest

from one_node import assert_same, run, strings
from opdock import OpdockError


def sequence():
    return [np.int64([0]), np.int64([1]), np.int64([2])]


def firsts(tensors):
    return [int(tensor[0]) for tensor in tensors]


@pytest.mark.parametrize(
    ("position", "expected"),
    [(None, [0, 1, 2, 9]), (3, [0, 1, 2, 9]), (-1, [0, 1, 9, 2]), (-3, [9, 0, 1, 2])],
)
def test_insertion_counts_from_either_end_and_leaves_its_input_alone(position, expected):
    given = sequence()
    assert firsts(run("SequenceInsert", given, np.int64([9]), position)) == expected
    assert firsts(given) == [0, 1, 2]


@pytest.mark.parametrize(("position", "expected"), [(None, [0, 1]), (-1, [0, 1]), (-3, [1, 2])])
def test_erasure_counts_from_either_end(position, expected):
    assert firsts(run("SequenceErase", sequence(), position)) == expected


@pytest.mark.parametrize(
    ("op", "inputs", "keywords", "message"),
    [
        ("SequenceAt", (sequence(), 3), {}, "position 3 is out of range"),
        ("SequenceAt", (sequence(), -4), {}, "position -4 is out of range"),
        ("SequenceInsert", (sequence(), np.int64([9]), 4), {}, "position 4 is out of range"),
        ("SequenceInsert", (sequence(), np.int32([9])), {}, "holds int64"),
        ("SequenceErase", ([],), {}, "sequence of 0"),
        ("ConcatFromSequence", ([],), {"axis": 0}, "is empty"),
        ("SplitToSequence", (np.zeros(3), 0), {}, "must be positive"),
        ("SplitToSequence", (np.zeros(3), [1, 1]), {}, "add up to 3"),
        ("SplitToSequence", (np.zeros(3), [4, -1]), {}, "add up to 3"),
        ("OptionalGetElement", (None,), {}, "is empty"),
    ],
)
def test_mistakes_are_named(op, inputs, keywords, message):
    with pytest.raises(OpdockError, match=message):
        run(op, *inputs, **keywords)


@pytest.mark.parametrize(
    ("shape", "split", "keepdims", "shapes"),
    [
        ((2, 5), 2, 1, [(2, 2), (2, 2), (2, 1)]),
        ((2, 2), 1, 0, [(2, 1), (2, 1)]),
        ((2, 5), [5], 0, [(2, 5)]),
        ((2, 5), [0, 5, 0], 1, [(2, 0), (2, 5), (2, 0)]),
        ((2,), None, 0, [(), ()]),
        ((2, 0), None, 1, []),
    ],
)
def test_splitting_drops_the_axis_only_without_a_split(shape, split, keepdims, shapes):
    parts = run("SplitToSequence", np.zeros(shape), split, axis=-1, keepdims=keepdims)
    assert [part.shape for part in parts] == shapes


@pytest.mark.parametrize("x", [strings(["a", "bc"]), np.arange(6).reshape(2, 3)])
def test_stacking_on_a_new_last_axis_undoes_a_split(x):
    parts = run("SplitToSequence", x, axis=-1, keepdims=0)
    assert_same(run("ConcatFromSequence", parts, axis=-1, new_axis=1), x)


def test_results_share_no_memory_with_inputs():
    given = sequence()
    assert not np.shares_memory(run("SequenceAt", given, 1), given[1])
    assert not np.shares_memory(run("SequenceErase", given)[1], given[1])


def test_an_empty_sequence_has_no_length_but_is_an_element():
    empty = run("SequenceEmpty")
    assert_same(run("SequenceLength", empty), np.int64(0))
    assert run("OptionalHasElement", np.zeros(0))
    assert not run("OptionalHasElement", run("Optional"))
