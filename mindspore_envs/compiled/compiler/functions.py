"""Preparing an author's plain functions for numba, and explaining what it refuses."""

import contextlib
import linecache
import re
import types
from pathlib import Path
from typing import Any

import numba
from numba.core import ir, rewrites
from numba.core.registry import cpu_target

from mindspore_envs.compiled.compiler.trigonometry import STAND_INS

# Inlining, and dividing without a check for zero, are what let a loop be vectorised.
JIT_OPTIONS: dict[str, Any] = {"forceinline": True, "error_model": "numpy", "boundscheck": True}
# The library's own code that goes into every kernel.
LIBRARY_FOLDER = Path(__file__).parent.parent
_KNOWN_TO_NUMBA = ("numpy", "numba", "random")
_PLACE = re.compile(r'(?:File "|\bat )([^"\n]+\.py)"?(?:, line | \()(\d+)')


def prepared(function: Any) -> Any:
    """A copy that sees compiled forms of the functions that it names."""
    return _prepare(function, {})


def compilable(value: Any, copies: dict[Any, Any] | None = None) -> Any:
    if id(value) in STAND_INS:
        return STAND_INS[id(value)]
    is_plain = isinstance(value, types.FunctionType)
    if not is_plain or (value.__module__ or "").partition(".")[0] in _KNOWN_TO_NUMBA:
        return value
    cpu_target.typing_context.refresh()
    with contextlib.suppress(ValueError):
        cpu_target.typing_context.resolve_value_type(value)
        return value  # It has an overload.
    copies = {} if copies is None else copies
    if value not in copies:
        _prepare(value, copies)
    return copies[value]


def _prepare(function: Any, copies: dict[Any, Any]) -> Any:
    code, scope = function.__code__, dict(function.__globals__)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    copy = types.FunctionType(code, scope, function.__name__, function.__defaults__, cells)
    copy.__qualname__ = function.__qualname__
    vars(copy)["assigns_to_rows"] = True
    copies[function] = numba.njit(**JIT_OPTIONS)(copy)  # First, since it may name itself.
    for name in _names_in(code).intersection(scope):
        scope[name] = compilable(scope[name], copies)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = compilable(original.cell_contents, copies)
    return copy


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType)]
    return set(code.co_names).union(*inner)


@rewrites.register_rewrite("before-inference")
class _AssignmentsAsItems(rewrites.Rewrite):
    """Turns `row.x = value` into `row["x"] = value`, where the value's type can be seen."""

    def match(self, function_ir: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self.block = block
        is_ours = hasattr(function_ir.func_id.func, "assigns_to_rows")
        return is_ours and any(isinstance(line, ir.SetAttr) for line in block.body)

    def apply(self) -> Any:
        block = self.block.copy()
        block.clear()
        for line in self.block.body:
            if isinstance(line, ir.SetAttr):
                key = block.scope.make_temp(line.loc)
                block.append(ir.Assign(ir.Const(line.attr, line.loc), key, line.loc))
                line = ir.SetItem(line.target, key, line.value, line.loc)
            block.append(line)
        return block


def refusal(error: Exception, env_class: Any) -> TypeError:
    """numba reports the innermost failure first, wrapped in a message for each caller."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    ours = (LIBRARY_FOLDER, Path(numba.__file__).parent)
    places = [
        (path, int(line))
        for path, line in _PLACE.findall(text)
        if not any(Path(path).resolve().is_relative_to(folder) for folder in ours)
    ]
    # With no line of the user's, it is about what a method returned.
    code = (env_class.observe if "observation" in text else env_class.step).__code__
    path, line = places[0] if places else (code.co_filename, code.co_firstlineno)
    before = re.split(r"\n\s*(?:File \"|During: )", text)[0]
    cause = re.split(r"(?:Failed in nopython mode pipeline.*|specific error:)\n", before)[
        -1
    ].strip()
    return TypeError(
        f'{env_class.__name__} cannot be compiled.\n  File "{path}", line {line}\n'
        f"    {linecache.getline(path, line).strip()}\n{cause.splitlines()[0]}\n"
        "Keep to numbers, arrays and math there, or build it with jit=False."
    )
