"""Drawing and scoring all parts of an action, in a graph or eagerly."""

import collections
from collections.abc import Callable, Hashable
from typing import Any

import mindspore as ms

from mindspore_envs.bridge.graphs import is_differentiating
from mindspore_envs.bridge.outline import Tensors
from mindspore_envs.cells.heads.library import is_stock
from mindspore_envs.cells.heads.parts import Part, total
from mindspore_envs.cells.jit import jit
from mindspore_envs.core.nests import Nest

# After this many eager calls, the time that a graph would have saved is about that of compiling it.
_CALLS_BEFORE_COMPILING = 24
# MindSpore never frees a graph, so a caller whose shapes keep changing gets only a few.
_MOST_GRAPHS = 4


def drawn(parts: tuple[Part, ...], outputs: Tensors, masks: Nest, noises: Tensors) -> Nest:
    """Return each part's choice, each part's action, and the log-probability of all choices."""
    pairs = [parts[at].sampled(outputs[at], masks[at], noises[at]) for at in range(len(parts))]
    scores = [parts[at].log_prob(outputs[at], masks[at], pairs[at][0]) for at in range(len(parts))]
    return tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs]), total(scores)


class EagerDraws:
    """Runs `drawn` for eager calls, and compiles it for a shape that has come often.

    Eagerly, the score of a draw takes a dozen operators, and several times as long as a small
    network does. Only the library's own heads are compiled, so all of a user's code still runs
    in Python. On a device, eager operators are queued, and need no such help.
    """

    def __init__(self, parts: tuple[Part, ...]) -> None:
        self._parts = parts
        self._can_compile = all(is_stock(part.head) for part in parts)
        self._calls: collections.Counter[Hashable] = collections.Counter()
        self._graphs: dict[Hashable, Callable[..., Nest]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerDraws, (self._parts,)

    def __call__(self, outputs: Tensors, masks: Nest, noises: Tensors) -> Nest:
        if self._can_compile and not is_differentiating():
            # A graph holds the very Parameters that it was compiled with.
            held = [id(x) for part in self._parts for x in vars(part.head)["_params"].values()]
            key = outputs[0].shape, masks[0] is None, *held
            if graph := self._graphs.get(key) or self._counted(key):
                return graph(outputs, masks, noises)
        return drawn(self._parts, outputs, masks, noises)

    def _counted(self, key: Hashable) -> Callable[..., Nest] | None:
        """Count a call of this form, and return a new graph once the form has come often enough."""
        if len(self._graphs) == _MOST_GRAPHS or ms.get_context("device_target") != "CPU":
            return None
        self._calls[key] += 1
        if self._calls[key] > _CALLS_BEFORE_COMPILING:
            self._graphs[key] = _compiled(self._parts)
        return self._graphs.get(key)


def _compiled(parts: tuple[Part, ...]) -> Callable[..., Nest]:
    def draw(outputs: Tensors, masks: Nest, noises: Tensors) -> Nest:
        return drawn(parts, outputs, masks, noises)

    return jit(draw)
