"""`Moves` as graph operators."""

from collections.abc import Callable
from typing import Any

import mindspore as ms

from mindspore_envs.batch.moves import Moves
from mindspore_envs.bridge.function import HostFunction


@ms.jit_class
class HostCalls:
    """An operator for each method of `Moves`.

    `function(run, preview)` builds those that return something.
    """

    def __init__(
        self, moves: Moves, preview: Moves, function: Callable[..., Any] = HostFunction
    ) -> None:
        self.reset = function(moves.reset, preview.reset)
        self.reset_where = function(moves.reset_where, preview.reset_where)
        self.step = function(moves.step, preview.step)
        self.step_with_info = function(moves.step_with_info, preview.step_with_info)
        self.send = HostFunction(moves.send, preview.send)
        self.recv = function(moves.recv, preview.recv)
        self.restore = function(moves.restore, preview.restore)
