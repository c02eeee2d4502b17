"""The compiler pass that gives an author's statements the meaning that they have in Python."""

import operator
import types
import weakref
from typing import Any

import numba
import numpy as np
from numba.core import compiler, compiler_machinery, ir, ir_utils, typed_passes, untyped_passes
from numba.typed import Dict

from mindspore_envs.compiled.compiler.arithmetic.functions import storable
from mindspore_envs.compiled.compiler.arithmetic.passes import ReplaceOperations, RestoreOperations
from mindspore_envs.compiled.compiler.named_parts import no_parts, part_setter
from mindspore_envs.compiled.compiler.numpy_rules import (
    CONVERSIONS,
    contiguous,
    evaluated,
    unaliased,
    writable_with,
)
from mindspore_envs.compiled.compiler.returned_dicts import constant_in, dict_items, returned_dicts

# The functions whose returned dicts are parts of a nested space. Other dicts stay numba's own.
RETURNS_PARTS: "weakref.WeakSet[types.CodeType]" = weakref.WeakSet()


class Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_Pass, untyped_passes.GenericRewrites)
        pipeline.add_pass_after(ReplaceOperations, _Pass)
        pipeline.add_pass_after(RestoreOperations, typed_passes.NopythonTypeInference)
        pipeline.finalize()
        return [pipeline]


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _Pass(compiler_machinery.FunctionPass):
    _name = "mindspore_envs_rewriting"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        _Rewriter(state.func_ir, state.args).rewrite()
        state.typingctx.refresh()  # The rewriter may have defined functions.
        return True


class _Rewriter:
    def __init__(self, function: Any, argument_types: Any) -> None:
        self._function, self._argument_types = function, argument_types
        function._definitions = ir_utils.build_definitions(function.blocks)
        self._dicts = returned_dicts(function) if function.func_id.code in RETURNS_PARTS else set()

    def rewrite(self) -> None:
        bodies = []
        for block in self._function.blocks.values():
            self._scope, self._body = block.scope, list[Any]()
            # Temporary values in this block, and those from before a call that may write to arrays.
            self._recent, self._early = set[str](), set[str]()
            for line in block.body:
                self._place = line.loc
                self._body.append(self._rewritten(line))
            bodies.append((block, self._body))
        for block, body in bodies:
            block.body = body
        self._function._definitions = ir_utils.build_definitions(self._function.blocks)

    def _rewritten(self, line: Any) -> Any:
        is_fill = isinstance(line, ir.StaticSetItem)
        if (
            is_fill or dict_items(self._function, line) is not None
        ) and line.target.name in self._dicts:
            return self._named_parts(line)
        if isinstance(line, ir.SetAttr):
            # As `row["x"] = value`, where the value's type can be seen.
            key = self._emit(ir.Const(line.attr, line.loc))
            return ir.SetItem(line.target, key, line.value, line.loc)
        if isinstance(line, (ir.SetItem, ir.StaticSetItem)) and self._may_be_array(line.target):
            line.value = self._apply(storable, line.target, line.value)
            line.value = self._apply(unaliased, line.target, line.value)
            if isinstance(line, ir.SetItem):
                line.index = self._apply(unaliased, line.target, line.index)
        elif isinstance(line, ir.Assign) and isinstance(line.value, ir.Expr):
            if line.value.op == "inplace_binop" and self._may_be_array(line.value.lhs):
                self._rewrite_in_place(line.value)
            elif line.value.op == "call":
                self._rewrite_call(line.value)
            elif line.value.op == "getattr":
                self._rewrite_method(line.value)
            elif (answer := self._answer_about_none(line.value)) is not None:
                line.value = ir.Const(answer, line.loc)
                return line
            elif line.value.op == "binop":
                line.value.lhs = self._in_order(line.value.lhs)
            if line.target.is_temp and line.value.op in ("binop", "unary", "call"):
                self._recent.add(line.target.name)
        return line

    def _may_be_array(self, variable: Any) -> bool:
        """An empty dict or list has no type until it is filled, so no call can take it before."""
        for source in self._function._definitions[variable.name]:
            operation = source.op if isinstance(source, ir.Expr) else None
            maker = constant_in(self._function, source.func) if operation == "call" else None
            is_dict = operation == "build_map" or maker is dict or maker is Dict
            if not is_dict and operation != "build_list":
                return True
        return False

    def _answer_about_none(self, test: Any) -> bool | None:
        """The value of `argument is None`. numba drops the branch not taken only if it is None."""
        if test.op != "binop" or test.fn not in (operator.is_, operator.is_not):
            return None
        left, right = (
            ir_utils.guard(ir_utils.get_definition, self._function, side)
            for side in (test.lhs, test.rhs)
        )
        if not (isinstance(left, ir.Arg) and isinstance(right, ir.Const) and right.value is None):
            return None
        kinds = numba.types.Number, numba.types.BaseTuple, numba.types.Array, numba.types.List
        is_given = isinstance(self._argument_types[left.index], kinds)
        return test.fn is operator.is_not if is_given else None

    def _in_order(self, operand: Any) -> Any:
        return self._apply(evaluated, operand) if operand.name in self._early else operand

    def _rewrite_in_place(self, operation: Any) -> None:
        is_division = operation.fn is operator.itruediv
        operand = self._emit(ir.Const(1.0, self._place)) if is_division else operation.rhs
        operation.lhs = self._apply(writable_with, operation.lhs, operand)
        operation.rhs = self._apply(unaliased, operation.lhs, operation.rhs)

    def _rewrite_method(self, lookup: Any) -> None:
        is_of_module = isinstance(constant_in(self._function, lookup.value), types.ModuleType)
        if lookup.attr in ("reshape", "ravel") and not is_of_module:
            lookup.value = self._apply(contiguous, lookup.value)

    def _rewrite_call(self, call: Any) -> None:
        callee = constant_in(self._function, call.func)
        if not isinstance(callee, np.ufunc) or len(call.args) + len(call.kws) > callee.nin:
            self._early |= self._recent
        if (callee is float or callee is int) and len(call.args) == 1:
            call.func = self._emit(ir.Global(callee.__name__, CONVERSIONS[callee], self._place))
        elif (callee is np.reshape or callee is np.ravel) and call.args:
            call.args = [self._apply(contiguous, call.args[0]), *call.args[1:]]
        elif isinstance(callee, np.ufunc):
            inputs, outputs = list(call.args[: callee.nin]), list(call.args[callee.nin :])
            inputs = list(map(self._in_order, inputs))
            for output in outputs + [value for name, value in call.kws if name == "out"]:
                inputs = [self._apply(unaliased, output, value) for value in inputs]
            call.args = inputs + outputs

    def _named_parts(self, line: Any) -> Any:
        """The line that makes or fills a returned dict, as one that assigns a new value."""
        if isinstance(line, ir.StaticSetItem):
            named, items = line.target, {line.index: line.value}
        else:
            named, items = self._apply(no_parts), dict_items(self._function, line) or {}
        for key, part in items.items():
            named = self._apply(part_setter(key), named, part)
        return ir.Assign(named, line.target, line.loc)

    def _emit(self, value: Any) -> Any:
        variable = self._scope.redefine("$rewritten", self._place)
        self._body.append(ir.Assign(value, variable, self._place))
        return variable

    def _apply(self, function: Any, *arguments: Any) -> Any:
        callee = self._emit(ir.Global(function.__name__, function, self._place))
        return self._emit(ir.Expr.call(callee, list(arguments), (), self._place))
