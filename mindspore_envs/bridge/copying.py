"""Copies of objects that hold host functions."""

import copy
from typing import TypeVar

from mindspore_envs.bridge.runtime import wait_for_graphs

_Self = TypeVar("_Self")


class CopiesDeeply:
    """A shallow copy would share its host functions, and so change the original."""

    def __copy__(self: _Self) -> _Self:
        wait_for_graphs()
        return copy.deepcopy(self)
