"""Operators on Python's own numbers, such as `1 / math.sqrt(x)`, which `rules` cannot reach.

With `jit=False` these are Python's business, so a kernel raises wherever it would differ.
"""

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, ir, ir_utils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from mindspore_envs.compiled.compiler.numpy_rules import CONVERSIONS, evaluated
from mindspore_envs.compiled.compiler.returned_dicts import constant_in
from mindspore_envs.compiled.compiler.trigonometry import REPLACEMENTS

_MAKERS = (bool, len, *CONVERSIONS.values(), *(REPLACEMENTS[id(x)] for x in (math.sin, math.cos)))
_TOO_LARGE = "An integer does not fit in 64 bits. Use floats, or np.uint64 for one that wraps."
_KINDS = (types.boolean, types.int64, types.float64)


def python_variables(function: Any, definitions: dict[str, list[Any]]) -> set[str]:
    """Return the variables that never hold a number of NumPy's or of the state's."""

    def is_of_config(lookup: Any) -> bool:
        owner = ir_utils.guard(ir_utils.get_definition, function, lookup.value)
        is_attribute = isinstance(owner, ir.Expr) and owner.op == "getattr"
        return is_attribute and (owner.attr == "config" or is_of_config(owner))

    def is_python(source: Any) -> bool:
        if isinstance(source, (ir.Const, ir.Global, ir.FreeVar)):
            return type(source.value) in (bool, int, float)
        if isinstance(source, ir.Var):
            return source.name in found
        if not isinstance(source, ir.Expr):
            return False
        if source.op in ("binop", "inplace_binop", "unary"):
            return source.fn is operator.not_ or all(map(is_python, source.list_vars()))
        if source.op == "getattr":
            return is_of_config(source)
        if source.op != "call":
            return False
        callee = constant_in(function, source.func)
        if any(callee is x for x in (abs, min, max, evaluated)):
            return all(map(is_python, source.args))
        if callee is round:
            return len(source.args) == 1
        return any(callee is x for x in _MAKERS) or getattr(callee, "__self__", None) is math

    found = set(definitions)
    while others := {name for name in found if not all(map(is_python, definitions[name]))}:
        found -= others
    return found


def _check_division(dividend: Any, divisor: Any) -> None:
    if divisor == 0:
        raise ZeroDivisionError("division by zero")


def _check_power(base: Any, exponent: Any) -> None:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError("0 cannot be raised to a negative power")
    if base < 0 and exponent != np.floor(exponent):
        raise ValueError("A negative number cannot be raised to a fractional power.")


def _calling(function: Any) -> Any:
    return lambda context, builder, *call: context.compile_internal(builder, function, *call)


def _overflowing(instruction: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if signature.args == (types.int64, types.int64):
            overflows = builder.extract_value(getattr(builder, instruction)(*values), 1)
            with cgutils.if_unlikely(builder, overflows):
                context.call_conv.return_user_exc(builder, OverflowError, (_TOO_LARGE,))

    return emit


def _check(emit: Any) -> Any:
    @intrinsic
    def check(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if left in _KINDS and right in _KINDS:
                emit(context, builder, signature, values)
            return context.get_dummy_value()

        return types.none(left, right), generate

    return check


# What a kernel calls before each of these operators, with its operands.
CHECKS = {
    operator.truediv: _check(_calling(_check_division)),
    operator.pow: _check(_calling(_check_power)),
    operator.add: _check(_overflowing("sadd_with_overflow")),
    operator.sub: _check(_overflowing("ssub_with_overflow")),
    operator.mul: _check(_overflowing("smul_with_overflow")),
}


@intrinsic
def counted(typing_context: Any, value: Any) -> Any:
    """Turn a flag into an integer, as Python's `~` does. Anything else stays as it is."""
    result = types.int64 if isinstance(value, types.Boolean) else value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converted = context.cast(builder, values[0], value, result)
        return impl_ret_borrowed(context, builder, result, converted)

    return result(value), generate
