"""Adding the remedy to MindSpore's errors about a graph that calls Python."""

import functools
from collections.abc import Callable
from typing import Any

from mindspore_envs.bridge.patches.internals import wrap_method

# A part of MindSpore's message, and what to do about it.
_REMEDIES = {
    "heterogeneous scenarios": (
        "The GE backend, which is the default on the first-generation Ascend 910, cannot run an "
        "environment. Compile with mindspore_envs.jit or ms.jit(function, backend='ms_backend'). "
        "Under GRAPH_MODE, first call ms.set_context(jit_level='O0')."
    ),
    "ConditionSwitch by kbk": (
        "On an Ascend whose host has 16 cores or fewer, MindSpore fails to compile some ifs on a "
        "tensor. Start the program with MS_DEV_RUNTIME_CONF=switch_inline:False in its environment."
    ),
    "nesting is not allowed more than 6 levels": (
        "A trajectory adds three levels to those of its observations. Call the Rollout outside the "
        'compiled function, or leave "next_observation" out of its keep=.'
    ),
    "Failed to infer for primitive:PyFunc": (
        "A value before this call of an environment was left to Python, and so has no type. If a "
        "helper has a while or an if on a tensor and returns None, make it return a tensor, such "
        "as its counter. Also keep NamedTuples and .asnumpy() out of the compiled function, and "
        "dicts out of what a loop carries."
    ),
}


def add_to_errors() -> None:
    """From now on, those errors begin with their remedy, in compiling and in running."""
    wrap_method("_JitExecutor", "compile", _with_remedies)
    wrap_method("_CellGraphExecutor", "compile", _with_remedies)
    wrap_method("_PyNativeExecutor", "grad_jit", _with_remedies)
    wrap_method("_CellGraphExecutor", "_exec_pip", _with_remedies)


def _with_remedies(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except RuntimeError as error:
            message = str(error)
            for sign, remedy in _REMEDIES.items():
                if sign in message and remedy not in message:
                    error.args = (f"{remedy} MindSpore says: {message}",)
            raise

    return explained
