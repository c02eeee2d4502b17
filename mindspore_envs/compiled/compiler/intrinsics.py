"""Things that a kernel needs and Python cannot say."""

import ctypes
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, overload, type_callable
from numba.np import numpy_support

from mindspore_envs.compiled import random_arguments
from mindspore_envs.compiled.compiler.rows import given_action, row_at

_OUTCOME_RULE = (
    "step must return (reward, terminated), a number and a flag, or those and truncated; got {}."
)
_INLINED: dict[str, Any] = {"strict": False, "jit_options": {"forceinline": True}}
_SCALARS = (types.Number, types.Boolean)
# It is given a row, a stage and the failures in a row so far, and returns 1 to go on.
REFEREE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)


def outcome(result: Any) -> Any:
    """Return `(reward, terminated, truncated)` from what the author's `step` returned."""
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
    """Add a reward to a total. A reward with axes may come as a tuple."""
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


def is_finite(reward: Any) -> bool:
    return bool(np.isfinite(reward).all())


def _are_finite(reward: Any) -> bool:
    found = True
    for value in reward.flat:
        found &= abs(value) < math.inf
    return found


@overload(is_finite, **_INLINED)
def _compiled_is_finite(reward: Any) -> Any:
    return (lambda reward: abs(reward) < math.inf) if isinstance(reward, _SCALARS) else _are_finite


def attempt(function: Any, arguments: Any, cursor: Any, stage: int, failures: int) -> bool:
    """Call a function whose first argument is the batch, and return whether it finished.

    Its exception is passed on, unless the batch has a referee that excuses the row at `cursor`.
    """
    try:
        function(*arguments)
    except Exception:
        batch = arguments[0]
        if "referee" not in batch.members:
            raise
        if REFEREE(row_at(batch, 0).referee)(int(cursor[0]), stage, failures) != 1:
            raise
        return False
    return True


@templates.infer_global(attempt)
class _Attempt(templates.AbstractTemplate):
    prefer_literal = True  # A loop that is compiled for a known flag is vectorised better.

    def generic(self, args: Any, kws: Any) -> Any:
        function, arguments, cursor = args[:3]
        function.get_call_type(self.context, tuple(arguments), {})
        return types.boolean(function, arguments, cursor, types.int64, types.int64)


@lower_builtin(attempt, types.Dispatcher, types.BaseTuple, types.Array, types.Any, types.Any)
def _attempt(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a call that can catch an error or pass it on, which numba's own `try` cannot."""
    function, kinds, cursor = signature.args[:3]
    call = function.get_call_type(context.typing_context, tuple(kinds), {})
    compiled = function.dispatcher.overloads[call.args]
    context.add_linking_libs([compiled.library])
    given = cgutils.unpack_tuple(builder, values[1])
    given = [context.cast(builder, *each) for each in zip(given, kinds, call.args, strict=True)]
    status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, call, given)
    with cgutils.if_unlikely(builder, status.is_error):
        is_fatal, word = cgutils.true_bit, ir.IntType(64)
        if "referee" in kinds[0].members:
            address = kinds[0].member(context, builder, given[0], "referee")
            referee = builder.inttoptr(address, ir.FunctionType(word, [word] * 3).as_pointer())
            row = builder.load(context.make_array(cursor)(context, builder, values[2]).data)
            is_fatal = builder.icmp_signed("!=", builder.call(referee, [row, *values[3:]]), word(1))
        with builder.if_then(is_fatal):
            context.call_conv.return_status_propagate(builder, status)
    return builder.not_(status.is_error)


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
    """Return the dtype that `np.int8`, `np.dtype("int8")` or `int` stands for."""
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
