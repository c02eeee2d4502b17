"""Preparing an author's plain functions for numba, and explaining what it refuses."""

import functools
import linecache
import re
import traceback
import types
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.lowering import BaseLower
from numba.core.registry import CPUDispatcher, cpu_target

from mindspore_envs.compiled.captures import is_known_to_numba, is_users_module, names_in, recipe_of
from mindspore_envs.compiled.compiler.rewriting import Compiler, readable
from mindspore_envs.compiled.compiler.trigonometry import REPLACEMENTS
from mindspore_envs.compiled.env import with_leaves
from mindspore_envs.compiled.remedies import remedy_for

# Inlining, and dividing without a check for zero, are what let a loop be vectorised.
JIT_OPTIONS: dict[str, Any] = {
    "forceinline": True,
    "error_model": "numpy",
    "boundscheck": True,
    "pipeline_class": Compiler,
    # Only compiled code calls these functions, and wrappers would add a third to the time.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# The library's own code that goes into every kernel.
LIBRARY_FOLDER = Path(__file__).parent.parent
_REMEDY = "Keep to numbers, arrays and math there. Other Python needs jit=False."
_PLACE = re.compile(r'(?:File "|\bat |Raised from )([^"\n]+\.py)"?(?:, line | \()(\d+)')


def prepared(function: Any) -> Any:
    """Return a copy of a function that sees compiled forms of the functions that it names."""
    copy = _copy_of(function)
    _fill(copy, function, {function: numba.njit(**JIT_OPTIONS)(copy)}, REPLACEMENTS)
    return copy


def compilable(value: Any) -> Any:
    """Return a constant as numba is to see it. Only compiled code can call a function in it."""
    return _compilable(value, {}, REPLACEMENTS, ())


def is_typed(value: Any) -> bool:
    """Whether numba has a type for a constant. For a plain function, that takes an overload."""
    cpu_target.typing_context.refresh()
    try:
        cpu_target.typing_context.resolve_value_type(value)
    except Exception:
        return False
    return True


def _compilable(
    value: Any, copies: dict[Any, Any], replacements: dict[int, Any], names: Collection[str]
) -> Any:
    """Convert a constant for numba, with any functions in it.

    `names` are those in the code that holds the value. `copies` has the functions so far.
    """

    def convert(leaf: Any) -> Any:
        if id(leaf) in replacements:
            return replacements[id(leaf)]
        if isinstance(leaf, np.ndarray):
            # numba points into a large or strided array, and a kernel may outlive its values.
            return leaf.copy("A")
        if is_users_module(leaf):
            return _module_like(leaf, copies, replacements, names if leaf is value else ())
        if isinstance(leaf, CPUDispatcher):
            return copies.get(leaf) or _jitted_again(leaf, copies)
        is_plain = isinstance(leaf, types.FunctionType) and not is_known_to_numba(leaf.__module__)
        if not is_plain or is_typed(leaf):
            return leaf
        if leaf not in copies:
            copy = _copy_of(leaf)
            copies[leaf] = numba.njit(**JIT_OPTIONS)(copy)  # First, since it may name itself.
            _fill(copy, leaf, copies, REPLACEMENTS)
        return copies[leaf]

    return with_leaves(convert, value)


def _module_like(
    module: Any, copies: dict[Any, Any], replacements: dict[int, Any], names: Collection[str]
) -> Any:
    """Return a stand-in for a user's module, whose attributes are converted for numba.

    Of its plain functions, only those among `names` compile, as only those are in the key.
    """

    @functools.cache
    def attribute(name: str) -> Any:
        value = getattr(module, name)
        if isinstance(value, types.FunctionType) and name not in names:
            return value
        return _compilable(value, copies, replacements, names)

    copy = types.ModuleType(module.__name__)
    vars(copy).update(__getattr__=attribute)
    return copy


def _jitted_again(dispatcher: Any, copies: dict[Any, Any]) -> Any:
    """Compile a user's `numba.jit` function anew.

    The user's own may hold machine code from a time when its globals had other values.
    """
    if not (recipe := recipe_of(dispatcher)):
        return dispatcher
    (signatures, options), copy = recipe, _copy_of(dispatcher.py_func)
    again = copies[dispatcher] = numba.jit(**options)(copy)
    _fill(copy, dispatcher.py_func, copies, {})
    for signature in signatures or ():
        again.compile(signature)
    again.disable_compile(bool(signatures))
    return again


def _copy_of(function: Any) -> Any:
    code = readable(function.__code__)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    copy = types.FunctionType(code, dict(function.__globals__), function.__name__, None, cells)
    copy.__qualname__ = function.__qualname__
    copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return copy


def _fill(copy: Any, function: Any, copies: dict[Any, Any], replacements: dict[int, Any]) -> None:
    """Give a copy of a function the compilable forms of its globals and its closure."""
    scope, names = copy.__globals__, names_in(function.__code__)
    for name in names.intersection(scope):
        scope[name] = _compilable(scope[name], copies, replacements, names)
    for cell, original in zip(copy.__closure__ or (), function.__closure__ or (), strict=True):
        cell.cell_contents = _compilable(original.cell_contents, copies, replacements, names)


def _lines_being_lowered(error: Exception) -> list[tuple[str, int]]:
    """Return the lines that numba was turning into machine code, the innermost first.

    The message of an error at that stage names none.
    """
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    lowerers = [each for each in reversed(owners) if isinstance(each, BaseLower)]
    return [(each.loc.filename, each.loc.line) for each in lowerers if hasattr(each, "loc")]


def refusal(error: Exception, env_class: Any) -> TypeError:
    """Turn numba's error into a `TypeError` that shows the user's line.

    numba reports the innermost failure first, wrapped in a message for each caller.
    """
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    ours = (LIBRARY_FOLDER, Path(numba.__file__).parent)
    locations = [
        (path, int(line))
        for path, line in _PLACE.findall(text) + _lines_being_lowered(error)
        if not any(Path(path).resolve().is_relative_to(folder) for folder in ours)
    ]
    # With no line of the user's, it is about what a method returned.
    code = (env_class.observe if "observation" in text else env_class.step).__code__
    path, line = locations[0] if locations else (code.co_filename, code.co_firstlineno)
    before = re.split(r"\n\s*(?:File \"|During: )", text)[0]
    cause = re.split(r"(?:Failed in nopython mode pipeline.*|specific error:)\n", before)[
        -1
    ].strip()
    return TypeError(
        f'{env_class.__name__} cannot be compiled.\n  File "{path}", line {line}\n'
        f"    {linecache.getline(path, line).strip()}\n{cause.splitlines()[0]}\n"
        + (remedy_for(cause.splitlines()[0]) or _REMEDY)
    )
