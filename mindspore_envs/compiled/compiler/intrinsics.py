"""Things that a kernel needs and Python cannot say."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, lower_builtin, overload, type_callable

_OUTCOME_RULE = "step must return (reward, terminated), a number and a flag, got {}."


def outcome(result: Any) -> Any:
    """What the author's `step` returned, after a check that is made while compiling."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(_OUTCOME_RULE.format(result))
    return result


@overload(outcome, strict=False, jit_options={"forceinline": True})
def _compiled_outcome(result: Any) -> Any:
    is_pair = isinstance(result, types.BaseTuple) and len(result) == 2
    if not is_pair or not isinstance(result[1], (types.Number, types.Boolean)):
        raise TypingError(_OUTCOME_RULE.format(result))
    return lambda result: result


def plus(total: Any, reward: Any) -> Any:
    """A reward has the axes that the spec gives it; with any, it may come as a tuple."""
    return total + np.asarray(reward)


@overload(plus, strict=False, jit_options={"forceinline": True})
def _compiled_plus(total: Any, reward: Any) -> Any:
    if isinstance(reward, (types.Number, types.Boolean)):
        return lambda total, reward: total + reward
    return plus


def promise_no_overlap() -> None:
    """Tell the compiler that the calling function's arguments share no memory.

    It will not vectorise a loop over so many columns otherwise.
    """


type_callable(promise_no_overlap)(lambda context: lambda: types.none)


@lower_builtin(promise_no_overlap)
def _mark_arguments(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    for argument in builder.function.args:
        if isinstance(argument.type, ir.PointerType):
            argument.add_attribute("noalias")
    return context.get_dummy_value()


@intrinsic
def add_atomically(typing_context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to `counters[index]`, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "acq_rel")

    return types.int64(counters, types.intp, types.int64), generate
