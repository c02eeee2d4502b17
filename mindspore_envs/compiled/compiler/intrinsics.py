"""Things that a kernel needs and Python cannot say."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, lower_builtin, overload, type_callable
from numba.np import numpy_support

from mindspore_envs.compiled import random_arguments
from mindspore_envs.compiled.compiler.rows import given_action

_OUTCOME_RULE = (
    "step must return (reward, terminated), a number and a flag, or those and truncated; got {}."
)
_INLINED: dict[str, Any] = {"strict": False, "jit_options": {"forceinline": True}}
_SCALARS = (types.Number, types.Boolean)


def outcome(result: Any) -> Any:
    """`(reward, terminated, truncated)` from what the author's `step` returned."""
    if not isinstance(result, tuple) or len(result) not in (2, 3) or any(map(np.ndim, result[1:])):
        raise TypeError(_OUTCOME_RULE.format(result))
    return result[0], bool(result[1]), len(result) == 3 and bool(result[2])


@overload(outcome, **_INLINED)
def _compiled_outcome(result: Any) -> Any:
    fits = isinstance(result, types.BaseTuple) and len(result) in (2, 3)
    if not fits or not all(isinstance(flag, _SCALARS) for flag in list(result)[1:]):
        raise TypingError(_OUTCOME_RULE.format(result))
    if len(result) == 2:
        return lambda result: (result[0], bool(result[1]), False)
    return lambda result: (result[0], bool(result[1]), bool(result[2]))


def plus(total: Any, reward: Any) -> Any:
    """A reward has the axes that the spec gives it; with any, it may come as a tuple."""
    return total + np.asarray(reward)


def _add_in_place(total: Any, reward: Any) -> Any:
    for index in range(len(total)):
        total[index] += reward[index]
    return total


@overload(plus, **_INLINED)
def _compiled_plus(total: Any, reward: Any) -> Any:
    if isinstance(reward, _SCALARS):
        return lambda total, reward: total + reward
    is_flat = isinstance(reward, types.UniTuple) and isinstance(reward.dtype, _SCALARS)
    return _add_in_place if is_flat else plus


@overload(random_arguments.population, **_INLINED)
def _compiled_population(options: Any) -> Any:
    if isinstance(options, types.Integer):
        return lambda options: np.arange(options)
    return lambda options: np.asarray(options)


def _is_single(kind: Any) -> bool:
    return isinstance(kind, _SCALARS) or getattr(kind, "ndim", None) == 0


@overload(random_arguments.shape_of, **_INLINED)
def _compiled_shape_of(size: Any, first: Any, second: Any) -> Any:
    if isinstance(size, types.Integer):
        return lambda size, first, second: (np.int64(size),)
    if isinstance(size, types.BaseTuple) and all(isinstance(x, types.Integer) for x in size):
        return lambda size, first, second: np.empty(size, np.bool_).shape
    if not isinstance(size, types.NoneType):
        raise TypingError(random_arguments.SIZE_RULE)
    if _is_single(first) and _is_single(second):
        return lambda size, first, second: None
    return lambda size, first, second: np.add(np.asarray(first), np.asarray(second)).shape


@overload(random_arguments.reals, **_INLINED)
def _compiled_reals(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        is_float = isinstance(value, types.Float)
        return (lambda value: value) if is_float else lambda value: np.float64(value)
    if _is_single(value):
        return lambda value: random_arguments.reals(value.item())
    return lambda value: np.asarray(value).astype(np.float64)


@overload(random_arguments.bounds, **_INLINED)
def _compiled_bounds(value: Any) -> Any:
    is_word = getattr(value, "dtype", value) == types.uint64
    if isinstance(value, types.Float):
        return _truncated
    if isinstance(value, _SCALARS):
        return (lambda value: value) if is_word else lambda value: np.int64(value)
    if _is_single(value):
        return lambda value: random_arguments.bounds(value.item())
    if is_word:
        return lambda value: np.asarray(value)
    return lambda value: np.asarray(value).astype(np.int64)


def _truncated(value: Any) -> Any:
    if not abs(value) < 2.0**63:
        raise ValueError("The bounds of rng.integers must fit its dtype.")
    return np.int64(value)


@overload(random_arguments.as_word, **_INLINED)
def _compiled_as_word(integer: Any) -> Any:
    return lambda integer: np.uint64(integer)


def _dtype_named(kind: Any) -> Any:
    """What `np.int8`, `np.dtype("int8")` or `int` stands for."""
    if isinstance(kind, types.DTypeSpec):
        return numpy_support.as_dtype(kind.dtype)
    if getattr(kind, "typing_key", None) in (int, bool):
        return np.dtype(kind.typing_key)
    raise TypingError(random_arguments.DTYPE_RULE)


@overload(random_arguments.as_dtype, **_INLINED)
def _compiled_as_dtype(word: Any, dtype: Any) -> Any:
    scalar_type = _dtype_named(dtype).type
    return lambda word, dtype: scalar_type(word)


@overload(random_arguments.limits_of, **_INLINED)
def _compiled_limits_of(dtype: Any) -> Any:
    if _dtype_named(dtype).kind not in "biu":
        raise TypingError(random_arguments.DTYPE_RULE)
    least, most = random_arguments.limits_of(_dtype_named(dtype))
    return lambda dtype: (least, most)


@overload(given_action, **_INLINED)
def _compiled_given_action(action: Any) -> Any:
    return lambda action: action


def promise_no_overlap(batch: Any) -> None:
    """Tell the compiler that the calling function's arguments share no memory.

    It will not vectorise a loop over so many columns otherwise. No promise is made for a batch
    that has other writers.
    """


type_callable(promise_no_overlap)(lambda context: lambda batch: types.none)


@lower_builtin(promise_no_overlap, types.Any)
def _mark_arguments(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    for argument in builder.function.args:
        if isinstance(argument.type, ir.PointerType) and not signature.args[0].has_other_writers:
            argument.add_attribute("noalias")
    return context.get_dummy_value()


@intrinsic
def add_atomically(typing_context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to `counters[index]`, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "acq_rel")

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def pointer_to(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic
def call_at(typing_context: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address, with a tuple of addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * len(arguments))
        callee = builder.inttoptr(values[0], kind.as_pointer())
        return builder.call(callee, cgutils.unpack_tuple(builder, values[1], len(arguments)))

    return types.int64(types.int64, arguments), generate
