"""The functions that a kernel calls in place of operators, so that it follows `rules`."""

import functools
import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, register_jitable
from numba.np.numpy_support import as_dtype

from mindspore_envs.compiled.compiler.arithmetic import elements, rules
from mindspore_envs.compiled.compiler.arithmetic.elements import exact_comparison

IN_PLACE = {
    getattr(operator, f"i{operation.__name__.rstrip('_')}"): ufunc
    for operation, ufunc in rules.BINARY.items()
}
_UFUNC_OF: dict[Any, Any] = (
    rules.BINARY | rules.UNARY | rules.COMPARISONS | IN_PLACE | {x: x for x in rules.UFUNCS}
)
_NUMBERS = (types.Boolean, types.Integer, types.Float)


class _Plan:
    """How one operation is computed for operands of these types."""

    def __init__(self, operation: Any, kinds: tuple[Any, ...]) -> None:
        self.operation, self.ufunc, self.kinds = operation, _UFUNC_OF[operation], kinds
        self.ndim = max(getattr(kind, "ndim", 0) for kind in kinds)
        self.is_in_place = operation in IN_PLACE and isinstance(kinds[0], types.Array)
        self.is_scalar_operator = not self.ndim and operation is not self.ufunc
        self.given = [as_dtype(types.unliteral(getattr(kind, "dtype", kind))) for kind in kinds]
        choose = rules.scalar_dtypes_of if self.is_scalar_operator else rules.dtypes_of
        try:
            *self.inputs, self.output = choose(self.ufunc, *self._operand_dtypes())
        except TypeError as error:
            raise TypingError(str(error)) from None
        self.result = numba.from_dtype(self.output)
        if self.is_in_place:
            if not np.can_cast(self.output, self.given[0], "same_kind"):
                raise TypingError(
                    f"An array of {self.given[0]} cannot take {self.output} in place. Use astype."
                )
            self.result = kinds[0]
        elif self.ndim:
            self.result = types.Array(self.result, self.ndim, "C")

    def _operand_dtypes(self) -> list[Any]:
        are_arrays = [isinstance(kind, types.Array) for kind in self.kinds]
        if all(are_arrays) or not any(are_arrays):
            return self.given
        dtypes, at = list(self.given), are_arrays.index(False)
        if isinstance(self.kinds[at], types.IntegerLiteral):
            return [np.result_type(np.empty(1, dtypes[1 - at]), self.kinds[at].literal_value)] * 2
        dtypes[at] = rules.dtype_beside(self.ufunc, dtypes[at], dtypes[1 - at])
        return dtypes

    @property
    def is_left_to_numba(self) -> bool:
        """Whether numba's own form is right. It joins array operations, and unrolls powers."""
        ufunc, dtype = self.ufunc, self.inputs[0]
        if ufunc in rules.COMPARISONS.values():
            return dtype != np.float32 if self.ndim else dtype == self.inputs[1]
        if self.is_in_place and self.output != self.given[0]:
            return False
        is_uniform = all(given == dtype for given in self.given)
        is_double = dtype == np.float64 and np.float64 in self.given
        if ufunc is np.power:
            exponent = getattr(self.kinds[1], "literal_value", -1)
            return self.given[0] == np.float64 and exponent >= 0
        if dtype.kind == "f" and ufunc not in (np.floor_divide, np.remainder):
            return is_uniform or is_double
        return is_uniform and ufunc in rules.LOGICAL and dtype in (np.bool_, np.int64)

    @property
    def needs_only_rounding(self) -> bool:
        """Whether numba's own form is right once the single number in it is a float32."""
        arrays = [kind for kind in self.kinds if isinstance(kind, types.Array)]
        return (
            self.operation in (operator.add, operator.sub, operator.mul, operator.truediv)
            and [(kind.dtype, kind.layout) for kind in arrays] == [(types.float32, "C")]
            and self.output == np.float32
        )

    def lower(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if self.ndim or self.ufunc in rules.COMPARISONS.values():
            function = self._over_arrays() if self.ndim else exact_comparison(self.operation)
            kinds = signature.return_type(*map(types.unliteral, signature.args))
            return context.compile_internal(builder, function, kinds, values)
        kind = numba.from_dtype(self.inputs[0])
        values = [
            context.cast(builder, value, given, kind)
            for value, given in zip(values, signature.args, strict=True)
        ]
        if self.is_scalar_operator and (check := rules.check_of(self.ufunc, self.inputs[0])):
            context.compile_internal(builder, check, types.none(kind, kind), values)
        return elements.compute(context, builder, self.ufunc, kind, values)

    def _over_arrays(self) -> Any:
        ufunc, convert = self.ufunc, elements.conversion(self.inputs[0])
        if len(self.kinds) == 1:
            return lambda only: np.ascontiguousarray(ufunc(only))
        if elements.is_unsafe(ufunc, self.inputs[0]):
            each = _by_element(ufunc, self.inputs[0])
            if not self.is_in_place:
                return lambda left, right: each(convert(left), convert(right))

            def assign(left: Any, right: Any) -> Any:
                left[:] = each(convert(left), convert(right))
                return left

            return assign
        if self.is_in_place:
            return lambda left, right: ufunc(convert(left), convert(right), left)
        return lambda left, right: np.ascontiguousarray(ufunc(convert(left), convert(right)))


@functools.cache
def _by_element(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    kind, scalar_type = numba.from_dtype(dtype), dtype.type

    @intrinsic
    def compute(typing_context: Any, left: Any, right: Any) -> Any:
        return kind(kind, kind), lambda context, builder, _, values: elements.compute(
            context, builder, ufunc, kind, values
        )

    @register_jitable
    def each(left: Any, right: Any) -> Any:
        # The sum is a new array of the broadcast shape.
        result = np.ascontiguousarray(np.add(left, right))
        lefts, rights = np.broadcast_to(left, result.shape), np.broadcast_to(right, result.shape)
        for index in np.ndindex(result.shape):
            result[index] = scalar_type(compute(lefts[index], rights[index]))
        return result

    return each


def own_plan(operation: Any, kinds: tuple[Any, ...]) -> _Plan | None:
    """Return our plan for an operation, or `None` where numba's own is to be used.

    numba's serves for all but numbers and arrays.
    """
    for kind in kinds:
        is_array = isinstance(kind, types.Array) and kind.ndim
        if not isinstance(kind.dtype if is_array else kind, _NUMBERS):
            return None
    plan = _Plan(operation, kinds)
    return None if plan.is_left_to_numba else plan


def _stand_in(operation: Any) -> Any:
    def function(*operands: Any) -> Any:
        return operation(*operands)

    function.__name__ = function.__qualname__ = operation.__name__

    class Typing(templates.AbstractTemplate):
        key, prefer_literal = staticmethod(function), True

        def generic(self, kinds: Any, keywords: Any) -> Any:
            if plan := own_plan(operation, kinds):
                return plan.result(*kinds)
            callee = self.context.resolve_value_type(operation)
            return self.context.resolve_function_type(callee, kinds, {})

    templates.infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _Plan(operation, signature.args).lower(context, builder, signature, values)

    return function


STAND_INS = {operation: _stand_in(operation) for operation in _UFUNC_OF}
