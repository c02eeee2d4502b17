"""Refusing random numbers that do not come from `rng`.

A kernel's machine code shows whether it draws any. With `jit=False` there is none, so this follows
the dotted names in the methods, and in the functions that those name.
"""

import contextlib
import dis
import inspect
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space

from mindspore_envs.compiled.captures import codes_in, is_library
from mindspore_envs.compiled.env import CompiledEnv, state_class_of
from mindspore_envs.compiled.game import HOOKS

_MODULES = ("numpy.random", "numpy.random.mtrand", "random", "secrets")
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK")
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
# These come between a function and its call, and leave both as they are.
_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")


def unseeded(env: CompiledEnv[Any, Any], source: str) -> TypeError:
    return TypeError(
        f"{type(env).__name__} draws from {source}, which neither the seed nor a saved state "
        "controls. Draw from the rng that reset and step are given: it has random, uniform, "
        "integers, normal, choice, permutation and shuffle. For noise in observe, keep a draw in "
        "the state."
    )


def refuse_random_sources(env: CompiledEnv[Any, Any]) -> None:
    handed = {"env": env, "state": state_class_of(env)}
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    waiting = [getattr(env, name, None) for name in ("reset", "step", "observe", *HOOKS)]
    seen = set()
    while waiting:
        value = waiting.pop()
        function = getattr(value, "py_func", getattr(value, "__func__", value))
        if function in seen or not _is_authors(function, packages):
            continue
        seen.add(function)
        known = handed | {"self": getattr(value, "__self__", handed["state"])}
        for path, named, is_bare_call in _named_in(function, known):
            if _is_source(named, is_bare_call):
                raise unseeded(env, path)
            if inspect.isroutine(named):
                waiting.append(named)


def _is_authors(function: Any, packages: set[str]) -> bool:
    """Another package's functions may name a generator that this call never uses."""
    if not inspect.isfunction(function) or is_library(function.__module__):
        return False
    is_installed = "-packages" in function.__code__.co_filename
    return not is_installed or function.__module__.partition(".")[0] in packages


def _named_in(function: Any, known: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """Each dotted name, its value or else `None`, and whether it is called with no arguments."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            known[name] = cell.cell_contents
    path, value = "", None
    for code in codes_in(function.__code__):
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation in _LOOKUPS:
                path, value = f"{path}.{name}", _member(value, name)
            elif operation in ("STORE_FAST", "STORE_DEREF"):
                known[name], value = value, None
            elif operation not in _FILLERS:
                yield path, value, operation.startswith("CALL") and not instruction.arg
                scope = function.__globals__ if operation == "LOAD_GLOBAL" else known
                path, value = str(name), scope.get(name) if operation in _LOADS else None
                if operation == "IMPORT_NAME":
                    value = sys.modules.get(name)


def _member(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:  # Absent, or a property that fails. Code that needs it will say so.
        return None


def _is_source(value: Any, is_bare_call: bool) -> bool:
    if inspect.ismodule(value):
        return value.__name__ in _MODULES
    if value is np.random.default_rng or (
        isinstance(value, type) and issubclass(value, _GENERATORS)
    ):
        return is_bare_call  # Given a seed, it repeats.
    if not inspect.isroutine(value):
        return isinstance(value, _GENERATORS)
    owner = getattr(value, "__self__", None)
    if isinstance(owner, Space):
        return value.__name__ == "sample"
    return isinstance(owner, _GENERATORS) or getattr(value, "__module__", None) in _MODULES
