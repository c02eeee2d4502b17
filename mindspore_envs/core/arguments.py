"""Checks for the plain arguments that several entry points share."""

import math
import numbers
from typing import Any

from mindspore_envs.core.system import usable_memory


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}.")
    return float(value)


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Raise `ValueError` if `needed` bytes are more than this process may use.

    The system would grant them lazily, and kill the process once it had touched them.
    """
    usable = usable_memory()
    if needed > usable:
        raise ValueError(
            f"{what} would need at least {_size(needed)}, and this process may use "
            f"{_size(usable)} of memory. {remedy}"
        )


def _size(count: int) -> str:
    return f"{count / 2**30:,.0f} GiB" if count >= 10 * 2**30 else f"{count / 2**20:,.0f} MiB"
