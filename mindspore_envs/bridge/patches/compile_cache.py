"""Keeping our graphs out of MindSpore's compile cache.

The cache knows a graph only by how many were compiled before it, and loads it without reading the
function. A loaded graph names Python functions by their addresses in the process that saved it,
and has its own copy of each Parameter that is not a Cell's. Whether a graph calls Python is known
only after the cache has been read, so the cache is turned off for all later graphs.
"""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import mindspore as ms

from mindspore_envs.bridge.patches.internals import wrap_method

_VARIABLE, _SETTING = "MS_COMPILER_CACHE_ENABLE", "enable_compile_cache"
_log = logging.getLogger("mindspore_envs")


def is_on() -> bool:
    """Whether the next graph would be saved in the cache, or loaded from it."""
    return os.environ.get(_VARIABLE) == "1" or bool(ms.get_context(_SETTING))


def keep_off() -> None:
    """From now on, turn the cache off before a graph compiles, whenever it was turned on."""
    for executor in ("_JitExecutor", "_CellGraphExecutor"):
        # Each calls this method just before it compiles, and not for a graph that it has.
        wrap_method(executor, "_set_compile_cache_dep_files", _after_turning_off)


def refuse_if_on() -> None:
    """Raise if the graph that is being compiled would be saved in the cache."""
    if is_on():
        raise RuntimeError(
            "MindSpore's compile cache cannot hold a graph that calls Python. Unset "
            f"{_VARIABLE}, and leave {_SETTING} out of set_context."
        )


def _after_turning_off(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def turn_off_first(*args: Any, **kwargs: Any) -> Any:
        if is_on():
            _log.warning("The compile cache cannot hold our graphs, so it is off from here on.")
            os.environ.pop(_VARIABLE, None)
            if ms.get_context(_SETTING):
                ms.set_context(**{_SETTING: False})
        return method(*args, **kwargs)

    return turn_off_first
