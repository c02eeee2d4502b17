"""Copies of objects that hold host functions."""

import copy
from typing import TypeVar

from mindspore_envs.bridge.runtime import wait_for_graphs

_Self = TypeVar("_Self")


class CopiesDeeply:
    """A base that makes `copy.copy` deep. A shallow copy would share its host functions."""

    def __copy__(self: _Self) -> _Self:
        wait_for_graphs()
        return copy.deepcopy(self)
