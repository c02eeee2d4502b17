"""Following a compiled graph, with its calls, branches and loops, to build the ONNX graph."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import Parameter

from mindspore_envs.bridge.export.conversion import mindir, refusals
from mindspore_envs.bridge.export.conversion.compiling import Compiled
from mindspore_envs.bridge.export.conversion.errors import NotConvertible, UnsupportedForm
from mindspore_envs.bridge.export.conversion.graph import Graph, Value
from mindspore_envs.bridge.export.conversion.mindir import Function, Monad
from mindspore_envs.bridge.export.conversion.operators import IN_PLACE, TRANSLATIONS
from mindspore_envs.bridge.export.conversion.operators.call import Call, integer
from mindspore_envs.bridge.order import FENCE_NAME

# Loops are unrolled, and each turn makes two calls.
_MOST_TURNS = 2000


@dataclasses.dataclass(eq=False)
class _Tensor:
    """One of MindSpore's tensors, whose `value` an operator may replace in place."""

    value: Value
    parameter: Parameter | None = None
    shares_memory: bool = False


class _Branches(NamedTuple):
    """Two functions, of which the data will choose one."""

    condition: Value
    if_true: Function
    if_false: Function


class Translation:
    """Adds a compiled network's nodes to `graph`. `parameters` are the inputs that it made."""

    def __init__(self, compiled: Compiled, graph: Graph) -> None:
        model, self._graph = compiled.model, graph
        self._main = model.graph.name
        self._functions = {each.name: each for each in (model.graph, *model.functions)}
        self._primitives = {primitive.name: primitive for primitive in model.primitives}
        self._open_branches: list[str] = []
        self._globals: dict[str, Any] = {name: Function(name) for name in self._functions}
        for function in self._functions.values():
            for node in function.node:
                if node.op_type == "Constant":
                    self._globals[node.output[0]] = self._constant(node.attribute[0])
        self.parameters: dict[Value, Parameter] = {}
        for tensor in model.graph.parameter:
            value = graph.input(*mindir.tensor_type(tensor))
            self.parameters[value] = compiled.parameters[tensor.name]
            self._globals[tensor.name] = _Tensor(value, self.parameters[value])

    def outputs(self, inputs: Sequence[Value]) -> list[Value]:
        results = _values(self._call(Function(self._main), [_Tensor(x) for x in inputs]))
        if not isinstance(results, tuple) or not all(isinstance(x, Value) for x in results):
            raise NotConvertible("it returns something that is not a tensor.")
        return list(results)

    def _constant(self, attribute: Any) -> Any:
        def lifted(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(lifted, item))
            return self._graph.constant(item) if isinstance(item, np.ndarray) else item

        return lifted(mindir.python_value(attribute))

    def _call(self, callee: Function | _Branches, arguments: list[Any]) -> Any:
        """Translate a call. One that ends in a call, as a loop's turn does, needs no recursion."""
        for _ in range(2 * _MOST_TURNS):
            if isinstance(callee, _Branches):
                return self._call_both(callee, arguments)
            function = self._functions[callee.name]
            names = [each.name for each in function.input]
            scope = dict(zip(names, [*callee.arguments, *arguments], strict=True))
            for node in function.node:
                if node.op_type == "Constant":
                    continue
                target = node.op_type.removeprefix("REF::")
                arguments = [self._find(name, scope) for name in node.input]
                if target in self._primitives:
                    scope[node.output[0]] = self._apply(self._primitives[target], node, arguments)
                    continue
                callee = self._find(target, scope)
                if node.output[0] == function.output[0].name:
                    break
                scope[node.output[0]] = self._call(callee, arguments)
            else:
                return self._find(function.output[0].name, scope)
        raise NotConvertible(f"it has a while loop of more than {_MOST_TURNS} turns.")

    def _find(self, name: str, scope: dict[str, Any]) -> Any:
        if name not in scope:
            if name not in self._globals:
                raise NotConvertible("its control flow cannot be followed. Use ops.where.")
            scope[name] = _tensors(self._globals[name])
        return scope[name]

    def _call_both(self, branches: _Branches, arguments: list[Any]) -> Any:
        if branches.if_true.name in self._open_branches:
            raise NotConvertible(
                "it has a while loop whose number of turns depends on the data. Use a for loop "
                "over a range, with ops.where to keep the rows that have finished."
            )
        self._open_branches.append(branches.if_true.name)
        first, second = (_values(self._call(branch, arguments)) for branch in branches[1:])
        self._open_branches.pop()
        return _tensors(_either(branches.condition, first, second))

    def _apply(self, primitive: Any, node: Any, arguments: list[Any]) -> Any:
        operator = primitive.op_type
        try:
            match operator:
                case "MakeTuple" | "make_list" | "MakeList" | "RealMakeTuple":
                    return tuple(arguments)
                case "TupleGetItem" | "list_getitem" | "ListGetItem" | "RealTupleGetItem":
                    return _item(arguments[0], integer(_values(arguments[1])))
                case "Depend" | "ListToTuple" | "TupleToList" | "mutable":
                    return arguments[0]
                case "Load" | "StopGradient":
                    return _tensors(_values(arguments[0]))
                case "UpdateState":
                    return Monad()
                case "Generator":  # mint's dropout advances it even when it draws nothing.
                    return (None,) * len(mindir.result_type(node))
                case "Partial":
                    return Function(arguments[0].name, (*arguments[0].arguments, *arguments[1:]))
                case "Switch":
                    return self._switch(*arguments)
            return self._compute(primitive, node, arguments)
        except UnsupportedForm as error:
            raise refusals.untranslated(operator, str(error)) from error

    def _switch(self, choice: Any, if_true: Any, if_false: Any) -> Any:
        condition = self._graph.typed(_values(choice), bool).reshape(())
        if condition.is_fixed:
            return if_true if condition.known() else if_false
        if isinstance(if_true, Function):
            return _Branches(condition, if_true, if_false)
        return _tensors(_either(condition, _values(if_true), _values(if_false)))

    def _compute(self, primitive: Any, node: Any, arguments: list[Any]) -> Any:
        operator, first = primitive.op_type, arguments[0] if arguments else None
        operands = [each for each in arguments if not isinstance(each, Monad)]
        has_effect = len(operands) < len(arguments)
        translate = TRANSLATIONS.get(IN_PLACE.get(operator, operator))
        may_write = operator in IN_PLACE or (has_effect and not translate)
        if may_write and isinstance(first, _Tensor) and first.parameter is not None:
            if first.parameter.name == FENCE_NAME:
                return first
            refusals.refuse_python(operator)
            raise refusals.assignment(operator, first.parameter.name)
        if not translate:
            raise refusals.untranslated(operator)
        attributes = {each.name: mindir.python_value(each) for each in primitive.attribute}
        call = Call(self._graph, attributes, mindir.result_type(node))
        try:
            result = _checked(translate(call, *_values(tuple(operands))), call.result)
        except NotConvertible:
            raise
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            # Operators' arguments differ between MindSpore's releases.
            raise UnsupportedForm("is not translated with these arguments") from error
        if operator in IN_PLACE:
            return self._overwrite(operands[0], result)
        tensors = _tensors(result)
        if "View" in operator:
            for tensor in (operands[0], *(tensors if isinstance(tensors, tuple) else [tensors])):
                tensor.shares_memory = True
        return tensors

    def _overwrite(self, tensor: _Tensor, value: Value) -> _Tensor:
        if tensor.shares_memory or self._open_branches:
            raise UnsupportedForm(
                "writes in place to a view, or under an if on a tensor. Make a new tensor, as "
                "x = x + y or ops.where does"
            )
        tensor.value = value
        return tensor


def _values(item: Any) -> Any:
    """Replace each tensor in a nest with its present value."""
    if type(item) is tuple:
        return tuple(map(_values, item))
    return item.value if isinstance(item, _Tensor) else item


def _tensors(item: Any) -> Any:
    """Replace each value in a nest with a new tensor."""
    if type(item) is tuple:
        return tuple(map(_tensors, item))
    return _Tensor(item) if isinstance(item, Value) else item


def _item(items: tuple[Any, ...], index: int) -> Any:
    if index >= len(items):
        raise UnsupportedForm("takes a result that is not translated, such as a pooling's indices")
    return items[index]


def _either(condition: Value, first: Any, second: Any) -> Any:
    if type(first) is tuple and type(second) is tuple and len(first) == len(second):
        return tuple(_either(condition, *pair) for pair in zip(first, second, strict=True))
    if isinstance(first, Value) and isinstance(second, Value):
        if first.shape == second.shape:
            return first if first is second else condition.where(first, second)
    elif isinstance(first, Monad) or first == second:
        return first
    raise NotConvertible(
        "the branches of an if on a tensor give other things than tensors of one shape."
    )


def _checked(result: Any, expected: Any) -> Any:
    """Check a translation's result, and cast it to MindSpore's dtype.

    A translation may leave out the last of several results.
    """
    if isinstance(result, (tuple, list)):
        return tuple(map(_checked, result, expected or [None] * len(result)))
    if expected is None:
        return result
    # In a loop, the compiler may have given up on a length, which is known here.
    is_unknown = any(length < 0 for length in expected.shape)
    if result.shape != expected.shape and not is_unknown:
        raise UnsupportedForm(f"would give the shape {result.shape} for {expected.shape} in ONNX")
    return result.cast(expected.dtype)
