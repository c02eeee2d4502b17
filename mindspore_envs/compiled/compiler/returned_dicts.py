"""Finding the dicts in a function that can be compiled as `NamedParts`, which are values."""

import types
from collections.abc import Iterator
from typing import Any

from numba.core import ir, ir_utils


def constant_in(function: Any, variable: Any) -> Any:
    """Return what a variable holds if that is a literal, a global or a module's attribute."""
    source = ir_utils.guard(ir_utils.get_definition, function, variable)
    if isinstance(source, (ir.Const, ir.Global, ir.FreeVar)):
        return source.value
    if isinstance(source, ir.Expr) and source.op == "getattr":
        owner = constant_in(function, source.value)
        if isinstance(owner, types.ModuleType):
            return getattr(owner, source.attr, None)
    return None


def dict_items(function: Any, line: Any) -> dict[Any, Any] | None:
    """Return the items if the line assigns `{"key": x}` or `dict(key=x)`, or else `None`."""
    if _operation(line) == "build_map":
        items = {constant_in(function, key): part for key, part in line.value.items}
        return items if all(isinstance(key, (str, int)) for key in items) else None
    if _operation(line) == "call" and constant_in(function, line.value.func) is dict:
        return None if line.value.args else dict(line.value.kws)
    return None


def returned_dicts(function: Any) -> set[str]:
    """Return the variables whose dicts are only filled, read by key, nested and returned."""
    lines = [line for block in function.blocks.values() for line in block.body]
    made = {line.target.name for line in lines if dict_items(function, line) is not None}
    fillable = {name for name in made if _is_full_before_it_is_shared(function, name)}

    def is_only_returned(name: str, followed: set[str]) -> bool:
        followed.add(name)
        for line in _uses(lines, name):
            if isinstance(line, ir.Return) or _operation(line) == "static_getitem":
                continue
            if isinstance(line, ir.StaticSetItem):
                is_passed_on = line.target.name in fillable
            else:
                is_nested = dict_items(function, line) is not None
                is_passed_on = is_nested or _operation(line) in ("copy", "cast", "build_tuple")
            if not is_passed_on:
                return False
            if line.target.name not in followed and not is_only_returned(
                line.target.name, followed
            ):
                return False
        return True

    return {name for name in made if is_only_returned(name, set())}


def _is_full_before_it_is_shared(function: Any, name: str) -> bool:
    """Whether a dict gets all its items before anything else holds it.

    Filling makes a new value, which another holder of the dict would not see.
    """
    for block in function.blocks.values():
        is_shared = False
        for line in block.body:
            is_assigned = isinstance(line, ir.Assign) and line.target.name == name
            if is_assigned and dict_items(function, line) is None:
                return False
        for line in _uses(block.body, name):
            if isinstance(line, ir.StaticSetItem) and line.target.name == name:
                if is_shared:
                    return False
            elif _operation(line) != "static_getitem":
                is_shared = True
        if is_shared and not isinstance(block.terminator, ir.Return):
            return False
    return True


def _operation(line: Any) -> str | None:
    if not isinstance(line, ir.Assign):
        return None
    if isinstance(line.value, ir.Var):
        return "copy"
    return line.value.op if isinstance(line.value, ir.Expr) else None


def _uses(lines: list[Any], name: str) -> Iterator[Any]:
    for line in lines:
        defines_it = isinstance(line, ir.Assign) and line.target.name == name
        if not defines_it and any(used.name == name for used in line.list_vars()):
            yield line
