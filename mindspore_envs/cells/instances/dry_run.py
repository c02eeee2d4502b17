"""Finding out whether a cell's method only hands values from one host operator to the next.

Such a method can be given NumPy arrays, and then costs hardly more than the simulator inside it.
"""

import contextlib
import inspect
from typing import Any, NoReturn

from mindspore import nn, ops

from mindspore_envs.bridge.inline import Token, Values, current
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.cells.host_operator import HostOperator
from mindspore_envs.core.nests import Nest, leaves


class _OnlyOperators:
    """A stand-in for a cell as `self`, which has nothing but its host operators and methods.

    A method that runs on it changes nothing in the cell, and cannot depend on the cell's state.
    """

    def __init__(self, cell: nn.Cell) -> None:
        object.__setattr__(self, "cell", cell)

    def __getattribute__(self, name: str) -> Any:
        cell = object.__getattribute__(self, "cell")
        if name == "__class__":  # For `super()`.
            return type(cell)
        value = inspect.getattr_static(cell, name, None)
        if isinstance(value, (HostOperator, ops.PyFunc)):
            return value
        if name not in vars(cell) and _is_plain(value):
            return value.__get__(self)
        raise TypeError(f"{name} is no host operator.")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise TypeError(f"{name} would be changed.")


def _is_plain(method: Any) -> bool:
    """Whether a method is an undecorated function. A decorator might compile it."""
    return inspect.isfunction(method) and method.__code__.co_name == method.__name__


def only_passes_values(cell: nn.Cell, method: Any, *arguments: Nest) -> bool:
    """Whether `method(cell, *arguments)` can do without tensors. The arguments hold `Token`s."""
    if not _is_plain(method):
        return False
    outer, current.values = current.values, Values.TOKENS
    try:
        results = leaves(method(_OnlyOperators(cell), *arguments))
    except Exception:
        with contextlib.suppress(Exception):  # An operator may refuse a token only later.
            wait_for_graphs()
        return False
    finally:
        current.values = outer
    return all(isinstance(result, (Token, bool, int, float)) for result in results)
