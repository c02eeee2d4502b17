"""Preparing an author's plain functions for numba, and explaining what it refuses."""

import linecache
import re
import types
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

from mindspore_envs.compiled.captures import codes_in, is_known_to_numba
from mindspore_envs.compiled.compiler.rewriting import Compiler
from mindspore_envs.compiled.compiler.trigonometry import REPLACEMENTS
from mindspore_envs.compiled.env import with_arrays

# Inlining, and dividing without a check for zero, are what let a loop be vectorised.
JIT_OPTIONS: dict[str, Any] = {
    "forceinline": True,
    "error_model": "numpy",
    "boundscheck": True,
    "pipeline_class": Compiler,
}
# The library's own code that goes into every kernel.
LIBRARY_FOLDER = Path(__file__).parent.parent
_REMEDY = "Keep to numbers, arrays and math there. Other Python needs jit=False."
_CONSTANT_REMEDY = (
    "Attributes and globals are constants. Change a copy, or a field of the state. To change a "
    "value of a MuJoCo model, name it in per_instance."
)
_PLACE = re.compile(r'(?:File "|\bat )([^"\n]+\.py)"?(?:, line | \()(\d+)')


def prepared(function: Any) -> Any:
    """A copy that sees compiled forms of the functions that it names."""
    return _prepare(function, {})


def compilable(value: Any, copies: dict[Any, Any] | None = None) -> Any:
    if id(value) in REPLACEMENTS:
        return REPLACEMENTS[id(value)]
    if not isinstance(value, types.FunctionType):
        return _with_own_arrays(value)
    if is_known_to_numba(value.__module__) or has_overload(value):
        return value
    copies = {} if copies is None else copies
    if value not in copies:
        _prepare(value, copies)
    return copies[value]


def has_overload(function: types.FunctionType) -> bool:
    """Whether numba has been given other code to compile in this function's place."""
    cpu_target.typing_context.refresh()
    try:
        cpu_target.typing_context.resolve_value_type(function)
    except ValueError:
        return False
    return True


def _with_own_arrays(value: Any) -> Any:
    """numba points into a large or strided array, and a kernel may outlive its present values."""
    return with_arrays(lambda array: array.copy("A"), value)


def _prepare(function: Any, copies: dict[Any, Any]) -> Any:
    code, scope = function.__code__, dict(function.__globals__)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    copy = types.FunctionType(code, scope, function.__name__, function.__defaults__, cells)
    copy.__qualname__ = function.__qualname__
    copies[function] = numba.njit(**JIT_OPTIONS)(copy)  # First, since it may name itself.
    for name in {name for part in codes_in(code) for name in part.co_names}.intersection(scope):
        scope[name] = compilable(scope[name], copies)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = compilable(original.cell_contents, copies)
    return copy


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
        + (_CONSTANT_REMEDY if re.match(r".*Cannot modify readonly", cause) else _REMEDY)
    )
