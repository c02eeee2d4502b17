"""Work that a graph asks for while it compiles, and that needs the compiler itself.

MindSpore cannot compile one graph in the midst of another.
"""

import functools
from collections.abc import Callable
from typing import Any

from mindspore_envs.bridge.patches.internals import wrap_method

# What is to be called once the graph has been compiled, and before it runs.
waiting: list[Callable[[], None]] = []


def do_waiting_work() -> None:
    """From now on, call what is `waiting` at the end of each compilation."""
    for executor in ("_JitExecutor", "_CellGraphExecutor"):
        wrap_method(executor, "compile", _then_working)


def _then_working(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def compile_and_work(*args: Any, **kwargs: Any) -> Any:
        try:
            result = method(*args, **kwargs)
        finally:
            work, waiting[:] = waiting[:], []
        for call in work:
            call()
        return result

    return compile_and_work
