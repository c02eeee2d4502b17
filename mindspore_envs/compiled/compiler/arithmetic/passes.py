"""The compiler passes that put `operators` and `functions` into an author's code.

An operation's types are known only after its result's type has been settled. So all are replaced
first, and those that numba gets right are put back once their types are known.
"""

import operator
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.core import compiler_machinery, ir, ir_utils
from numba.core.errors import TypingError

from mindspore_envs.compiled.compiler.arithmetic import python_numbers, rules
from mindspore_envs.compiled.compiler.arithmetic.functions import CHECKED
from mindspore_envs.compiled.compiler.arithmetic.operators import IN_PLACE, STAND_INS, own_plan
from mindspore_envs.compiled.compiler.returned_dicts import constant_in

_PACKAGE = Path(__file__).parents[3]
_PYTHON = "python_variables"
_OPERATIONS = {function: operation for operation, function in STAND_INS.items()}
_NOT_IN_PLACE = {ufunc: operation for operation, ufunc in rules.BINARY.items()}
_DIVISIONS = {
    divmod: (operator.floordiv, operator.mod),
    np.divmod: (np.floor_divide, np.remainder),
}


def _is_ours(state: Any) -> bool:
    """Whether this code is the package's own, which keeps to values that need no checks."""
    return Path(state.func_id.code.co_filename).is_relative_to(_PACKAGE)


class _LinePass(compiler_machinery.FunctionPass):
    """Offers each expression to `rewrite`, which may emit lines before it."""

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        if _is_ours(state):
            return False
        for block in state.func_ir.blocks.values():
            body: list[Any] = []
            for line in block.body:
                if isinstance(line, ir.Assign) and isinstance(line.value, ir.Expr):
                    line.value = self.rewrite(_Site(state, block.scope, body, line.loc), line.value)
                body.append(line)
            block.body = body
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True

    def rewrite(self, site: "_Site", value: Any) -> Any:
        raise NotImplementedError


class _Site:
    """The point in a function at which a pass adds lines.

    It is apart from the pass, since numba shares one object of a pass among nested compilations.
    """

    def __init__(self, state: Any, scope: Any, body: list[Any], location: Any) -> None:
        self.state, self._scope, self._body, self.location = state, scope, body, location

    def emit(self, value: Any) -> Any:
        variable = self._scope.redefine("$arithmetic", self.location)
        self._body.append(ir.Assign(value, variable, self.location))
        return variable

    def named(self, function: Any) -> Any:
        return self.emit(ir.Global(function.__name__, function, self.location))

    def call(self, function: Any, *arguments: Any) -> Any:
        return ir.Expr.call(self.named(function), list(arguments), (), self.location)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class ReplaceOperations(_LinePass):
    _name = "mindspore_envs_replace_operations"

    def run_pass(self, state: Any) -> bool:
        if not _is_ours(state):
            definitions = ir_utils.build_definitions(state.func_ir.blocks)
            state.metadata[_PYTHON] = python_numbers.python_variables(state.func_ir, definitions)
        return super().run_pass(state)

    def rewrite(self, site: _Site, value: Any) -> Any:
        is_python = all(x.name in site.state.metadata[_PYTHON] for x in value.list_vars())
        if is_python and value.op in ("binop", "inplace_binop"):
            operation = value.fn if value.op == "binop" else value.immutable_fn
            if check := python_numbers.CHECKS.get(operation):
                site.emit(site.call(check, value.lhs, value.rhs))
        elif is_python and value.op == "unary" and value.fn is operator.invert:
            value.value = site.emit(site.call(python_numbers.counted, value.value))
        if value.op in ("binop", "inplace_binop") and value.fn in STAND_INS:
            return site.call(STAND_INS[value.fn], value.lhs, value.rhs)
        if value.op == "unary" and value.fn in STAND_INS:
            return site.call(STAND_INS[value.fn], value.value)
        if value.op == "call" and not value.vararg:
            return self._rewrite_call(site, value)
        return value

    def _rewrite_call(self, site: _Site, call: Any) -> Any:
        callee, count = constant_in(site.state.func_ir, call.func), len(call.args)
        if call.kws or not callable(callee) or type(callee).__hash__ is None:
            return call
        if (callee, count) in CHECKED:
            return site.call(CHECKED[callee, count], *call.args)
        if callee in _DIVISIONS and count == 2:
            parts = [site.call(STAND_INS[part], *call.args) for part in _DIVISIONS[callee]]
            return ir.Expr.build_tuple(list(map(site.emit, parts)), site.location)
        operation = operator.pow if callee is pow else callee
        if operation not in STAND_INS:
            return call
        if count == getattr(operation, "nin", 1 if operation in rules.UNARY else 2):
            return site.call(STAND_INS[operation], *call.args)
        if operation in (np.floor_divide, np.remainder, np.fmod) and count == 3:
            result = site.emit(site.call(STAND_INS[operation], *call.args[:2]))
            return site.call(np.positive, result, call.args[2])
        return call


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class RestoreOperations(_LinePass):
    _name = "mindspore_envs_restore_operations"

    def rewrite(self, site: _Site, value: Any) -> Any:
        kinds, signatures = site.state.typemap, site.state.calltypes
        if value.op == "binop" and value.fn in (operator.is_, operator.is_not):
            _refuse_identity_of_flags(kinds[value.lhs.name], kinds[value.rhs.name], value.loc)
        callee = getattr(kinds[value.func.name], "typing_key", None) if value.op == "call" else None
        operation = _OPERATIONS.get(callee)
        if not operation:
            return value
        given = tuple(kinds[argument.name] for argument in value.args)
        signature = signatures[value]
        if plan := own_plan(operation, given):
            if not plan.needs_only_rounding:
                return value
            value.args = [_as_float32(site, argument) for argument in value.args]
            signature = signature.return_type(*(kinds[argument.name] for argument in value.args))
        if isinstance(operation, np.ufunc) or operation is abs:
            restored = site.call(operation, *value.args)
            kinds[restored.func.name] = site.state.typingctx.resolve_value_type(operation)
        elif operation in rules.UNARY:
            restored = ir.Expr.unary(operation, value.args[0], value.loc)
        elif operation in IN_PLACE:
            pure = _NOT_IN_PLACE[IN_PLACE[operation]]
            restored = ir.Expr.inplace_binop(operation, pure, *value.args, value.loc)
        else:
            restored = ir.Expr.binop(operation, *value.args, value.loc)
        signatures[restored] = signature
        return restored


def _as_float32(site: _Site, variable: Any) -> Any:
    kinds, context = site.state.typemap, site.state.typingctx
    if isinstance(kinds[variable.name], types.Array):
        return variable
    call = site.call(np.float32, variable)
    kinds[call.func.name] = callee = context.resolve_value_type(np.float32)
    site.state.calltypes[call] = context.resolve_function_type(callee, (kinds[variable.name],), {})
    rounded = site.emit(call)
    kinds[rounded.name] = types.float32
    return rounded


def _refuse_identity_of_flags(left: Any, right: Any, location: Any) -> None:
    if isinstance(left, types.Boolean) and isinstance(right, types.Boolean):
        raise TypingError("A flag is not the object True or False. Use ==, not is.", location)
