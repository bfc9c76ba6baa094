"""The form that a sequence has while a loop runs, so that no iteration pays for its length.

Elsewhere a sequence is a list, which must be copied to be changed. A rope is a tree whose nodes
never change: its copies share them, and an edit makes new ones only along one path.
"""

import bisect
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from opdock_core.planning import check_bytes
from opdock_kernel.classes import frozen

#: What an array costs beside its elements.
ARRAY_BYTES = 128
_MAX_ENTRIES = 32


@frozen(eq=False)
class _Node:
    #: Items in a leaf, and nodes in any other.
    entries: Sequence[Any]
    is_leaf: bool
    #: How many items come before each entry, and then how many there are in all.
    starts: Sequence[int]


def _node(entries: Sequence[Any], is_leaf: bool) -> _Node:
    if is_leaf:
        return _Node(entries, True, range(len(entries) + 1))
    return _Node(entries, False, [0, *itertools.accumulate([x.starts[-1] for x in entries])])


def _nodes(entries: Sequence[Any], is_leaf: bool) -> list[_Node]:
    """Put the entries into nodes: one if they fit, and otherwise several that are half full."""
    step = _MAX_ENTRIES if len(entries) <= _MAX_ENTRIES else _MAX_ENTRIES // 2 + 1
    return [_node(entries[at : at + step], is_leaf) for at in range(0, len(entries), step)]


def _root(nodes: list[_Node]) -> _Node:
    while len(nodes) > 1:
        nodes = _nodes(nodes, is_leaf=False)
    return nodes[0] if nodes else _node([], is_leaf=True)


def _child(node: _Node, index: int) -> tuple[int, int]:
    """Return the child that holds an index, and the index in it. The last holds the end too."""
    place = bisect.bisect(node.starts, index, hi=len(node.entries)) - 1
    return place, index - node.starts[place]


def _spliced(node: _Node, index: int, dropped: int, added: list[Any]) -> list[_Node]:
    """Return the nodes that take its place, once items are dropped and added at an index."""
    if not node.is_leaf:
        index, inner = _child(node, index)
        dropped, added = 1, _spliced(node.entries[index], inner, dropped, added)
    return _nodes([*node.entries[:index], *added, *node.entries[index + dropped :]], node.is_leaf)


def _items(node: _Node) -> Iterator[Any]:
    if node.is_leaf:
        yield from node.entries
    else:
        for child in node.entries:
            yield from _items(child)


def _host_bytes(item: Any) -> int:
    return ARRAY_BYTES + (item.nbytes if type(item) is np.ndarray else 0)


class Rope:
    """A persistent sequence, held as a balanced tree.

    Has those of a list's methods that the kernels of sequences use, for indices from 0 up.
    """

    def __init__(self, items: list[Any]) -> None:
        self._root = _root(_nodes(items, is_leaf=True))
        self._bytes = sum(map(_host_bytes, items))

    def __len__(self) -> int:
        return self._root.starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return _items(self._root)

    def __getitem__(self, index: int) -> Any:
        node = self._root
        while not node.is_leaf:
            place, index = _child(node, index)
            node = node.entries[place]
        return node.entries[index]

    def __delitem__(self, index: int) -> None:
        self._bytes -= _host_bytes(self[index])
        self._root = _root(_spliced(self._root, index, 1, []))

    def insert(self, index: int, item: Any) -> None:
        held, self._bytes = self._bytes, self._bytes + _host_bytes(item)
        if held >> 20 != self._bytes >> 20:
            check_bytes(self._bytes, "The items of a sequence", held)
        self._root = _root(_spliced(self._root, index, 0, [item]))

    def copy(self) -> Self:
        return copy.copy(self)


def as_rope(value: Any) -> Any:
    """Return a list as a rope, and any other value as it is."""
    return Rope(value) if isinstance(value, list) else value


def as_list(value: Any) -> Any:
    """Return a rope as a list, and any other value as it is."""
    return list(value) if type(value) is Rope else value
