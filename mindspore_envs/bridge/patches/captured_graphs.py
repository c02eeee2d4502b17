"""Extending the refusal of `bridge/capture.py` to a graph that was compiled earlier."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mindspore_envs.bridge.capture import capture_mode, refuse_capture
from mindspore_envs.bridge.patches.internals import api, wrap_method


def refuse_host_calls() -> None:
    """From now on, a captured function may not run a graph that calls Python.

    A trace would run it twice at its first call, and no code of ours runs before such a graph does.
    """
    wrap_method("_JitExecutor", "compile", _then_checking)
    # "bytecode" would capture our patches too, and through them MindSpore's own compiler.
    bytecode = sys.modules[api.PIJitCaptureContext.__module__]
    bytecode.pi_jit_set_context(skip_files=(f"{Path(__file__).parents[2]}{os.sep}",))


def _then_checking(method: Callable[..., str]) -> Callable[..., str]:
    # MindSpore calls this method before each run, and it returns the graph's name.
    @functools.wraps(method)
    def compile_and_check(self: Any, *args: Any, **kwargs: Any) -> str:
        name = method(self, *args, **kwargs)
        if capture_mode():
            description = self._graph_executor.get_func_graph_proto(name, "anf_ir", False)
            if b"PyFunc" in description:
                refuse_capture()
        return name

    return compile_and_check
