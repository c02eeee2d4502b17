"""What an environment's code takes from outside itself: attributes, globals and closures.

The search goes by the names in the code, so it may find more than is used, but never less.
"""

import dis
import hashlib
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import CompiledEnv, state_class_of
from mindspore_envs.compiled.game import HOOKS
from mindspore_envs.compiled.mujoco_model import ReadOnlyModel
from mindspore_envs.compiled.state import defaults_of
from mindspore_envs.core.nests import Array

# numba has its own versions of these packages' functions, and never reads their code.
_KNOWN_TO_NUMBA = ("numpy", "numba", "random", "math")
# What the episode loop itself reads from an environment.
_READ_BY_LOOP = ("reset", "step", "observe", "config", "max_steps", "agents", *HOOKS)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_NEVER_COMPILED = (list, dict, set, Space)


class Captures:
    """All that can be reached from the attributes `roots`, by default those that the loop reads.

    Attributes:
        digest: Equal for two environments only if their compiled code would be the same.
        held: Objects that the digest knows by address. It is valid for as long as they live.
        names: The attribute names that the code uses.
        functions: Each function found.
        arrays: Each array found, with its name.
    """

    def __init__(self, env: CompiledEnv[Any, Any], roots: Iterable[str] = ()) -> None:
        self.env = env
        self.held: list[Any] = []
        self.names = set(roots or _READ_BY_LOOP)
        self.functions: list[types.FunctionType] = []
        self.arrays: list[tuple[str, Array]] = []
        self._hash = hashlib.sha256()
        # Each object is kept, or a later one might take its address.
        self._seen: dict[int, tuple[int, Any]] = {}
        state = state_class_of(env)
        # Each with the names already looked up in it. A field's default is data, not code.
        self._owners: list[tuple[str, Any, set[str]]] = [
            ("self", env, set()),
            (state.__name__, state, set(defaults_of(state))),
        ]
        while any(self.names - searched for _, _, searched in self._owners):
            for index, owner in enumerate(self._owners):
                self._search(index, *owner)
        self.digest = self._hash.hexdigest()

    def _note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())

    def _search(self, index: int, title: str, owner: Any, searched: set[str]) -> None:
        is_module = isinstance(owner, types.ModuleType)
        for name in sorted(self.names - searched):
            searched.add(name)
            try:
                value = vars(owner)[name] if is_module else getattr(owner, name)
            except Exception:  # Absent, or a property that fails. Code that needs it will say so.
                continue
            self._note("attribute", index, name)
            if is_module and isinstance(value, (np.ndarray, tuple, types.FunctionType)):
                self._hold(value)  # The compiler gets no copy of these, and may point into them.
            # A name may match by chance, and following such ones would lead through every package.
            if not (is_module and inspect.isfunction(value)):
                self._visit(f"{title}.{name}", value)

    def _hold(self, value: Any) -> None:
        self.held.append(value)
        self._note("object", id(value))

    def _visit(self, name: str, value: Any) -> None:
        if type(value) in _PLAIN or isinstance(value, np.dtype):
            self._note(value)
        elif isinstance(value, np.generic):
            self._note(value.dtype, value.tobytes())
        elif isinstance(value, tuple):
            if type(value) is not tuple:
                self._hold(type(value))
            self._note("tuple", len(value))
            for index, item in enumerate(value):
                self._visit(f"{name}[{index}]", item)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_object(name, value)

    def _visit_object(self, name: str, value: Any) -> None:
        self._note(type(value).__name__)
        if isinstance(value, np.ndarray):
            self.arrays.append((name, value))
            self._note(value.dtype, value.shape, value.flags.f_contiguous)
            self._hash.update(value.tobytes())
        elif isinstance(value, _NEVER_COMPILED):
            pass
        elif isinstance(value, types.ModuleType) and _is_library(value.__name__):
            self._note(value.__name__)
        elif isinstance(value, (types.ModuleType, EnvConfig, ReadOnlyModel)):
            self._owners.append((name, value, set()))
        elif isinstance(value, types.MethodType):
            self._visit(name, value.__func__)
        elif isinstance(value, types.FunctionType) and not _is_library(value.__module__):
            self._visit_function(value)
        else:
            self._hold(value)
            if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
                self._visit(name, value.py_func)

    def _visit_function(self, function: types.FunctionType) -> None:
        self.functions.append(function)
        outside = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                outside[name] = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        for code in codes_in(function.__code__):
            constants = [part for part in code.co_consts if not isinstance(part, types.CodeType)]
            self._note(code.co_code, getattr(code, "co_exceptiontable", b""), constants)
            self._note(code.co_names, code.co_varnames, code.co_freevars, code.co_argcount)
            # A string may be a name for getattr.
            self.names.update(part for part in constants if isinstance(part, str))
            self._read(code, function.__globals__, outside)
        defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
        self._visit(f"the defaults of {function.__name__}", defaults)
        for name, value in outside.items():
            self._note("variable", name)
            self._visit(name, value)

    def _read(self, code: types.CodeType, scope: dict[str, Any], outside: dict[str, Any]) -> None:
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation == "LOAD_GLOBAL" and name in scope:
                outside.setdefault(name, scope[name])
            elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
                self.names.add(name)


def is_known_to_numba(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _KNOWN_TO_NUMBA


def _is_library(module: str | None) -> bool:
    return is_known_to_numba(module) or (module or "").partition(".")[0] in sys.stdlib_module_names


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for part in code.co_consts:
        if isinstance(part, types.CodeType):
            yield from codes_in(part)
