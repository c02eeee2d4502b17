"""The compiler pass that gives an author's statements the meaning that they have in Python."""

import dis
import functools
import operator
import types
import weakref
from typing import Any

import numba
import numpy as np
from numba.core import compiler, compiler_machinery, ir, ir_utils, typed_passes, untyped_passes
from numba.core.errors import TypingError
from numba.typed import Dict

from mindspore_envs.compiled.compiler.arithmetic.functions import storable
from mindspore_envs.compiled.compiler.arithmetic.passes import ReplaceOperations, RestoreOperations
from mindspore_envs.compiled.compiler.named_parts import no_parts, part_setter
from mindspore_envs.compiled.compiler.numpy_rules import (
    CONVERSIONS,
    JOINS,
    contiguous,
    evaluated,
    joinable,
    unaliased,
    writable_with,
)
from mindspore_envs.compiled.compiler.returned_dicts import constant_in, dict_items, returned_dicts

# The functions whose returned dicts are parts of a nested space. Other dicts stay numba's own.
RETURNS_PARTS: "weakref.WeakSet[types.CodeType]" = weakref.WeakSet()
# What stands before a name that is looked up in `super()`, in code that `readable` has changed.
_SUPER = "super()."


@functools.cache
def _without_super_instructions(code: types.CodeType) -> types.CodeType:
    units, constants = bytearray(code.co_code), list(code.co_consts)
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]

    def replace(index: int, *new: tuple[str, int]) -> None:
        start, stop = instructions[index].offset, instructions[index + 1].offset
        padded = [("NOP", 0)] * (((instructions[index].arg or 0).bit_length() - 1) // 8) + [*new]
        start -= 2 * (len(padded) - len(new))
        stop -= 2 * (max((instructions[index + 1].arg or 1).bit_length() - 1, 0) // 8)
        padded += [("NOP", 0)] * ((stop - start) // 2 - len(padded))
        units[start:stop] = bytes(x for name, value in padded for x in (dis.opmap[name], value))

    for index, each in enumerate(instructions):
        if each.opname == "LOAD_GLOBAL" and each.argval == "super":
            opening = index
        elif each.opname == "LOAD_SUPER_ATTR":
            high, low = divmod(len(constants), 256)
            constants.append(_SUPER + each.argval)
            first = "PUSH_NULL" if (each.arg or 0) & 1 else "NOP"
            replace(opening, (first, 0), ("EXTENDED_ARG", high), ("LOAD_CONST", low))
            replace(index, ("BUILD_TUPLE", 3))
    return code.replace(co_code=bytes(units), co_consts=tuple(constants))


def readable(code: types.CodeType) -> types.CodeType:
    """Return code that numba can read, which lacks Python 3.12's instruction for `super()`.

    That becomes the tuple `("super().name", the class, self)`, in as many bytes.
    """
    has_instruction = "LOAD_SUPER_ATTR" in dis.opmap and "super" in code.co_names
    return _without_super_instructions(code) if has_instruction else code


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
        _resolve_super(state.func_ir, state.args)
        _Rewriter(state.func_ir, state.args).rewrite()
        state.typingctx.refresh()  # The rewriter may have defined functions.
        return True


def _resolve_super(function: Any, argument_types: Any) -> None:
    """Put what `super().name` finds in its place, and hand `self` to the calls of a method."""
    function._definitions = ir_utils.build_definitions(function.blocks)
    blocks = function.blocks.values()
    lines = [line for block in blocks for line in block.body if isinstance(line, ir.Assign)]
    lookups = [(x, found) for x in lines if (found := _super_lookup(function, lines, x.value))]
    selves = {}
    for line, (name, start, instance) in lookups:
        source = ir_utils.guard(ir_utils.get_definition, function, instance)
        row = argument_types[source.index] if isinstance(source, ir.Arg) else None
        if not (isinstance(start, type) and row is not None and hasattr(row, "inherited")):
            raise TypingError("super() needs a method's own self, never assigned to.", line.loc)
        try:
            value, is_method = row.inherited(start, name)
        except (AttributeError, TypeError):
            raise TypingError(f"No base of {start.__name__} has {name!r}.", line.loc) from None
        others = [x for x in function._definitions[line.target.name] if x is not line.value]
        line.value = ir.Global(name, value, line.loc)
        selves[id(line.value)] = [instance] if is_method else []
        function._definitions[line.target.name] = [*others, line.value]
    starts = [super, *(start for _, (_, start, _) in lookups)] if lookups else []
    for line in lines:
        value = line.value
        is_named = isinstance(value, (ir.Global, ir.FreeVar))
        if _calls_super(function, value) or (is_named and any(value.value is x for x in starts)):
            line.value = ir.Const(None, line.loc)  # numba has no type for these.
        elif selves and isinstance(value, ir.Expr) and value.op == "call":
            callee = ir_utils.guard(ir_utils.get_definition, function, value.func)
            value.args = [*selves.get(id(callee), ()), *value.args]


def _super_lookup(function: Any, lines: list[Any], value: Any) -> tuple[str, Any, Any] | None:
    """Recognise `super().name`, and return the name, the class to search after, and `self`."""
    operation = value.op if isinstance(value, ir.Expr) else None
    if operation == "build_tuple" and len(value.items) == 3:
        name, start = (constant_in(function, item) for item in value.items[:2])
        if isinstance(name, str) and name.startswith(_SUPER):
            return name.removeprefix(_SUPER), start, value.items[2]
    if operation != "getattr":
        return None
    call = ir_utils.guard(ir_utils.get_definition, function, value.value)
    if not _calls_super(function, call):
        return None
    if len(call.args) == 2:
        return value.attr, constant_in(function, call.args[0]), call.args[1]
    method = function.func_id.func
    cells = dict(zip(method.__code__.co_freevars, method.__closure__ or (), strict=True))
    arguments = [line.target for line in lines if isinstance(line.value, ir.Arg)]
    if "__class__" not in cells or not arguments:
        raise TypingError("super() works only in a method.", value.loc)
    return value.attr, cells["__class__"].cell_contents, arguments[0]


def _calls_super(function: Any, value: Any) -> bool:
    is_call = isinstance(value, ir.Expr) and value.op == "call"
    return is_call and constant_in(function, value.func) is super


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
        """Whether a variable may hold something other than a dict or a list that is built here.

        An empty dict or list has no type until it is filled, so no call can take it before.
        """
        for source in self._function._definitions[variable.name]:
            operation = source.op if isinstance(source, ir.Expr) else None
            maker = constant_in(self._function, source.func) if operation == "call" else None
            is_dict = operation == "build_map" or maker is dict or maker is Dict
            if not is_dict and operation != "build_list":
                return True
        return False

    def _answer_about_none(self, test: Any) -> bool | None:
        """Return the value of a test `argument is None` if the argument's type settles it.

        numba drops the branch that is not taken only if the argument is None.
        """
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
        elif any(callee is join for join in JOINS) and call.args:
            call.args = [self._arrays_in(call.args[0]), *call.args[1:]]
        elif isinstance(callee, np.ufunc):
            inputs, outputs = list(call.args[: callee.nin]), list(call.args[callee.nin :])
            inputs = list(map(self._in_order, inputs))
            for output in outputs + [value for name, value in call.kws if name == "out"]:
                inputs = [self._apply(unaliased, output, value) for value in inputs]
            call.args = inputs + outputs

    def _arrays_in(self, parts: Any) -> Any:
        """Turn a list or tuple that is written out in a call into a tuple of arrays."""
        source = ir_utils.guard(ir_utils.get_definition, self._function, parts)
        is_written_out = isinstance(source, ir.Expr) and source.op in ("build_list", "build_tuple")
        if not (is_written_out and parts.is_temp and source.items):  # A comprehension has none.
            return self._apply(joinable, parts)
        source.op = "build_tuple"  # A list's items must all have one type.
        arrays = [self._apply(np.asarray, item) for item in source.items]
        return self._emit(ir.Expr.build_tuple(arrays, self._place))

    def _named_parts(self, line: Any) -> Any:
        """Rewrite a line that makes or fills a returned dict as one that assigns a new value."""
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
