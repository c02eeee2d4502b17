"""Refusing the two values of `ms.jit`'s `capture_mode` under which a host call goes wrong.

"trace" runs Python once and repeats its results. "bytecode" runs some calls while it compiles,
and loses the order of others.
"""

import inspect
import sys
from types import FrameType
from typing import Any

import mindspore as ms

# The names of these modules differ between releases.
_api: Any = sys.modules[ms.jit.__module__]
_trace: Any = sys.modules[_api._jit_trace.__module__]
_bytecode: Any = sys.modules[_api.PIJitCaptureContext.__module__]
# Each mode calls the user's function from a wrapper of its own.
_WRAPPERS = {
    (_trace.__file__, "jit_trace_wrap"): "trace",
    (_bytecode.__file__, "_fn"): "bytecode",
}


def capture_mode() -> str | None:
    """Return the mode of `ms.jit` that is capturing the caller, or `None` for the default."""
    # The rules are handed over, and emptied, when the first function is given that mode.
    if _trace.jit_context() is None and _bytecode.SKIP_RULES:
        return None
    frame: FrameType | None = inspect.currentframe()
    while frame:
        if mode := _WRAPPERS.get((frame.f_code.co_filename, frame.f_code.co_name)):
            return mode
        frame = frame.f_back
    return None


def refuse_capture() -> None:
    """Raise `TypeError` if "trace" or "bytecode" is capturing the caller."""
    if mode := capture_mode():
        if mode == "trace":
            _abandon_trace()
        raise TypeError(
            f'capture_mode="{mode}" cannot call an environment, or anything else that runs in '
            "Python, once at each call and in order. Leave capture_mode out of ms.jit, or compile "
            "the function with mindspore_envs.jit."
        )


def _abandon_trace() -> None:
    """End a trace before an error is raised, or MindSpore would record every later operator."""
    if _trace._using_trace:
        context = _trace.jit_context()
        _trace._trace_compile_cache.discard(context.phase)
        _trace._set_compile_only(True)
        try:
            _trace._jit_trace_end(context.default_output())
        finally:
            _trace._set_compile_only(False)
    _trace.set_jit_context(None)
