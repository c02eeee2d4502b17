"""Drawing slots in proportion to their priorities, from a tree of sums with wide nodes."""

import numba
import numpy as np

from mindspore_envs.core.disk_cache import cached
from mindspore_envs.core.nests import Array

# Wide nodes keep the tree shallow and small, and a node's children lie in a cache line or two.
_WIDTH = 16


class Priorities:
    """A priority for each slot, by which slots are drawn. One of priority 0 is never drawn."""

    def __init__(self, slots: int) -> None:
        counts = [-(-slots // _WIDTH)]
        while counts[-1] > 1:
            counts.append(-(-counts[-1] // _WIDTH))
        self.leaves = np.zeros(counts[0] * _WIDTH, np.float32)
        # Where each level begins, from the leaves' parents up to the root.
        self._starts = np.cumsum([0, *(-(-count // _WIDTH) * _WIDTH for count in counts)])
        self._sums, self._least = np.zeros(self._starts[-1]), np.full(self._starts[-1], np.inf)

    def set(self, slots: Array, values: Array) -> None:
        """Set the priorities of these slots. If a slot is repeated, its last value counts."""
        _set(self.leaves, self._sums, self._least, self._starts, slots, values.astype(np.float32))

    def draw(self, lots: Array, beta: float) -> tuple[Array, Array]:
        """Return the slot that each uniform number in [0, 1) picks, and its importance weight.

        The weights are scaled so that the rarest slot's is 1.
        """
        slots = _find(self.leaves, self._sums, self._starts, lots)
        least = np.float32(self._least[self._starts[-2]])
        return slots, (least / self.leaves[slots]) ** np.float32(beta)


@cached
@numba.njit(nogil=True)
def _set(
    leaves: Array, sums: Array, least: Array, starts: Array, slots: Array, values: Array
) -> None:
    for at in range(len(slots)):
        leaves[slots[at]] = values[at]
    nodes = slots
    for level in range(len(starts) - 1):
        nodes = _parents(nodes)
        # Each sum is made anew from its children, so rounding never builds up.
        for node in nodes:
            total, smallest = 0.0, np.inf
            for child in range(node * _WIDTH, (node + 1) * _WIDTH):
                if level:
                    total += sums[starts[level - 1] + child]
                    smallest = min(smallest, least[starts[level - 1] + child])
                elif leaves[child]:
                    total += leaves[child]
                    smallest = min(smallest, leaves[child])
            sums[starts[level] + node], least[starts[level] + node] = total, smallest


@cached
@numba.njit(nogil=True)
def _parents(nodes: Array) -> Array:
    """Return the nodes' parents, with no repeat among neighbours.

    Other repeats do no harm, and cost less than sorting would.
    """
    parents, count = np.empty_like(nodes), 0
    for node in nodes:
        if not count or parents[count - 1] != node // _WIDTH:
            parents[count] = node // _WIDTH
            count += 1
    return parents[:count]


@cached
@numba.njit(nogil=True)
def _find(leaves: Array, sums: Array, starts: Array, lots: Array) -> Array:
    nodes, left = np.zeros(len(lots), np.int64), lots * sums[starts[-2]]
    # A level at a time, so that the draws' cache misses overlap.
    for level in range(len(starts) - 3, -1, -1):
        _descend(sums[starts[level] :], nodes, left)
    _descend(leaves, nodes, left)
    return nodes


@cached
@numba.njit(nogil=True)
def _descend(children: Array, nodes: Array, left: Array) -> None:
    for at in range(len(nodes)):
        first, passed, before, chosen = nodes[at] * _WIDTH, 0.0, 0.0, 0
        for child in range(_WIDTH):
            value = children[first + child]
            # Choose the last child that is not empty and begins at or before the drawn number, so
            # that rounding cannot overshoot.
            is_reached = (value > 0) & (passed <= left[at])
            chosen, before = child if is_reached else chosen, passed if is_reached else before
            passed += value
        nodes[at], left[at] = first + chosen, left[at] - before
