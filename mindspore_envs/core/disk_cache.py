"""numba's cache on disk, which only saves time, and so must never stop a program."""

import contextlib
from typing import Any

from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


def cached(function: Any) -> Any:
    """As `cache=True` would, for a function of `numba.njit` that is not compiled yet."""
    with contextlib.suppress(RuntimeError):  # numba found no folder that it can write to.
        function._cache = _OptionalCache(function.py_func)
    return function
