"""The libraries' `frozen` makes the classes that `attrs.frozen` does, only later."""

import copy
import functools
import inspect
from typing import ClassVar

import attrs
import pytest

from opdock_kernel.classes import frozen

either = pytest.mark.parametrize("decorate", [attrs.frozen, frozen])


def point_class(decorate):
    @decorate
    class Point:
        rank: ClassVar[int] = 1
        x: int
        tags: tuple = attrs.field(default=(), converter=tuple, repr=False)
        notes: list = attrs.field(factory=list, hash=False)
        label: str = attrs.field(default="", eq=False)

        @functools.cached_property
        def twice(self):
            return 2 * self.x

    return Point


@either
def test_instances_compare_hash_and_print_by_their_fields(decorate):
    point, other = point_class(decorate), point_class(decorate)
    assert point(1, [2], label="a") == point(1, (2,), label="b") != point(1, (3,))
    assert point(1) != other(1) and point(1) != (1,)
    assert hash(point(1, notes=[5])) == hash(point(1))
    assert repr(point(1, [2])) == "Point(x=1, notes=[], label='')"
    assert attrs.evolve(point(1, [2]), x=4) == point(4, (2,)) == copy.deepcopy(point(4, [2]))
    assert point(3).twice == 6
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        point(1).x = 2


@either
def test_a_class_that_has_no_instance_yet_has_fields_and_a_signature(decorate):
    assert {"x", "tags"} <= {*dir(point := point_class(decorate))}
    assert point.rank == 1 and point.label != ""
    assert [*attrs.fields_dict(point_class(decorate))] == ["x", "tags", "notes", "label"]
    assert [*inspect.signature(point_class(decorate)).parameters] == ["x", "tags", "notes", "label"]


def test_an_instance_may_be_unpickled_before_any_is_made():
    point = point_class(frozen)
    made = object.__new__(point)
    made.__setstate__({"x": 1, "tags": (), "notes": [], "label": ""})
    assert "__eq__" in vars(point) and made == point(1)


@either
def test_a_subclass_has_the_fields_of_its_base_and_options_of_its_own(decorate):
    @decorate(eq=False)
    class Base:
        x: int

    @decorate(cache_hash=True, kw_only=True)
    class Derived(Base):
        y: int = 2

    assert {Derived(x=1): "found"}[Derived(x=1, y=2)] == "found"
    assert Base(1) != Base(1)
