"""What an environment's code takes from outside itself: attributes, globals and closures.

The search goes by the names in the code, so it may find more than is used, but never less.
"""

import dataclasses
import dis
import enum
import hashlib
import inspect
import os
import sys
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numba
import numpy as np
from gymnasium import Space
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from mindspore_envs.compiled.config import EnvConfig, data_fields
from mindspore_envs.compiled.env import CompiledEnv, state_class_of
from mindspore_envs.compiled.game import HOOKS
from mindspore_envs.compiled.mujoco_env import CompiledMujoco
from mindspore_envs.compiled.mujoco_model import ReadOnlyModel, mujoco_package, source_of
from mindspore_envs.compiled.state import defaults_of
from mindspore_envs.core.nests import Array

# numba has its own versions of these packages' functions, and never reads their code.
_KNOWN_TO_NUMBA = ("numpy", "numba", "random", "math")
# What the episode loop itself reads from an environment.
_READ_BY_LOOP = ("reset", "step", "observe", "config", "max_steps", "agents", *HOOKS)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_NEVER_COMPILED = (list, dict, set, Space)
_STANDARD_FOLDER = os.path.dirname(os.__file__)


@dataclasses.dataclass
class _Owner:
    """An object whose attributes the code may read."""

    title: str
    value: Any
    # The attributes whose floats a kernel reads as it runs.
    data: Collection[str] = ()
    searched: set[str] = dataclasses.field(default_factory=set)
    searched_in_bases: set[str] = dataclasses.field(default_factory=set)


class Captures:
    """All that can be reached from the attributes `roots`, by default those that the loop reads.

    Attributes:
        digest: The same in every process. It is equal for two environments only if their compiled
            code would be the same, provided that numba can compile none of the `opaque` objects.
        opaque: The objects of which the digest knows only the type.
        names: The attribute names that the code uses.
        functions: Each function found.
        arrays: Each array found, with its name.
    """

    def __init__(self, env: CompiledEnv[Any, Any], roots: Iterable[str] = ()) -> None:
        self.env = env
        self.opaque: list[Any] = []
        self.names = set(roots or _READ_BY_LOOP)
        self.functions: list[types.FunctionType] = []
        self.arrays: list[tuple[str, Array]] = []
        self._hash = hashlib.sha256()
        # Each object is kept, or a later one might take its address.
        self._seen: dict[int, tuple[int, Any]] = {}
        # Strings that the code is given, which may be names for getattr, and names after super().
        self._strings, self._inherited = set[str](), set[str]()
        state = state_class_of(env)
        self._owners = [
            _Owner("self", env, data_fields(env)),
            # A field's default is data, not code.
            _Owner(state.__name__, state, searched=set(defaults_of(state))),
        ]
        # The list grows meanwhile, and a later owner's code may have names for an earlier one.
        while sum(self._search(*each) for each in enumerate(self._owners)):
            pass
        if isinstance(env, CompiledMujoco):
            self._note_model(env.model)
        self.digest = self._hash.hexdigest()

    def _note(self, *facts: Any) -> None:
        self._hash.update(repr(facts).encode())

    def _note_model(self, model: Any) -> None:
        """Hash the whole MuJoCo model, since compiling turns its parts' names into indices."""
        mujoco = mujoco_package()
        self._note(mujoco.mj_versionString())
        source = source_of(model) if isinstance(model, ReadOnlyModel) else model
        saved = np.empty(mujoco.mj_sizeModel(source), np.uint8)  # A pickle makes four copies.
        mujoco.mj_saveModel(source, None, saved)
        self._hash.update(saved.data)

    def _search(self, index: int, owner: _Owner) -> int:
        """Look up the names that are new to an owner, and return how many there were."""
        names = sorted((self.names | self._strings) - owner.searched)
        owner.searched.update(names)
        is_module = isinstance(owner.value, types.ModuleType)
        for name in names:
            try:
                value = vars(owner.value)[name] if is_module else getattr(owner.value, name)
            except Exception:  # Absent, or a property that fails. Code that needs it will say so.
                continue
            if is_module and is_library(owner.value.__name__) and type(value) not in _PLAIN:
                continue
            self._note("attribute", index, name)
            if is_module and inspect.isfunction(value):
                # A name may match by chance, and following such ones would lead through every
                # package. Those that are compiled are followed from the function that calls them.
                self._visit_by_name(value)
            else:
                self._visit(f"{owner.title}.{name}", value, name in owner.data)
        return len(names) + (0 if is_module else self._search_bases(index, owner))

    def _search_bases(self, index: int, owner: _Owner) -> int:
        names = sorted(self._inherited - owner.searched_in_bases)
        owner.searched_in_bases.update(names)
        bases = inspect.getmro(owner.value if isinstance(owner.value, type) else type(owner.value))
        for name in names:
            for base in bases:
                try:
                    value = getattr(super(base, owner.value), name)
                except Exception:
                    continue
                self._note("inherited", index, name)
                self._visit(f"super().{name}", (base, value))
        return len(names)

    def _visit(self, name: str, value: Any, is_data: bool = False) -> None:
        if is_data and type(value) is float:
            self._note("a float")
        elif is_data and isinstance(value, EnvConfig):
            # It is not marked as seen, since by any other path its floats are compiled in.
            self._note("a config")
            self._owners.append(_Owner(name, value, data_fields(value)))
        elif type(value) in _PLAIN or isinstance(value, np.dtype):
            self._note(value)
            self._strings.update([value] if type(value) is str else ())
        elif isinstance(value, np.generic):
            self._note(value.dtype, value.tobytes())
        elif isinstance(value, tuple):
            self._visit(name, type(value))
            self._note("tuple", len(value))
            for index, item in enumerate(value):
                self._visit(f"{name}[{index}]", item, is_data)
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
        elif isinstance(value, (EnvConfig, ReadOnlyModel)):
            self._owners.append(_Owner(name, value))
        elif isinstance(value, types.ModuleType):
            self._note(value.__name__)
            self._owners.append(_Owner(name, value))
            is_computed = type(value) is not types.ModuleType or "__getattr__" in vars(value)
            if is_computed and not is_library(value.__name__):
                self.opaque.append(value)
        elif isinstance(value, types.MethodType):
            self._visit(name, value.__func__)
        elif inspect.isfunction(value) and not is_library(value.__globals__.get("__name__")):
            self._visit_function(value)
        elif isinstance(value, CPUDispatcher):
            self._note(recipe := recipe_of(value))
            self.opaque += [] if recipe else [value]
            self._visit(name, value.py_func)
        elif isinstance(value, numba.types.Type):
            self._note(value.name)
        elif isinstance(value, enum.Enum):
            self._visit(name, (type(value), value.name, value.value))
        elif isinstance(value, type) and not is_library(value.__module__):
            self._visit_class(name, value)
        else:
            self._visit_by_name(value)
            if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
                self._visit(name, value.py_func)

    def _visit_by_name(self, value: Any) -> None:
        """Note a library's function or class by name and version. Anything else is opaque."""
        is_ufunc = isinstance(value, np.ufunc)
        if is_ufunc or isinstance(value, type) or inspect.isroutine(value):
            module = "numpy" if is_ufunc else getattr(value, "__module__", None) or "numpy.random"
            name = getattr(value, "__name__", "")
            if is_library(module) and getattr(sys.modules.get(module), name, None) is value:
                self._note(module, name)
                return
        self._note("opaque")
        self.opaque.append(value)

    def _visit_class(self, name: str, kind: Any) -> None:
        self._note(kind.__module__, kind.__qualname__)
        if issubclass(kind, enum.Enum):
            self._visit(name, tuple((key, x.value) for key, x in kind.__members__.items()))
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            self._visit(name, (kind._fields, getattr(kind.__new__, "__defaults__", None)))
        elif issubclass(kind, Exception) and not any(map(callable, vars(kind).values())):
            self._visit(name, kind.__bases__)
        else:
            self.opaque.append(kind)

    def _visit_function(self, function: types.FunctionType) -> None:
        self.functions.append(function)
        self._note(function.__module__, function.__qualname__)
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
            self._note(code.co_code, getattr(code, "co_exceptiontable", b""), code.co_flags)
            self._note(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
            self._note(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
            for constant in constants:
                self._visit("a constant", _in_order(constant))
            # A string may be a name for getattr.
            self.names.update(part for part in constants if isinstance(part, str))
            self._read(code, function, outside)
        defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
        self._visit(f"the defaults of {function.__name__}", defaults)
        names = names_in(function.__code__)
        if "super" in names:
            self._inherited |= names
        for name, value in outside.items():
            self._note("variable", name)
            self._visit(name, value)
            self._visit(name, tuple(_functions_named(value, sorted(names), set())))

    def _read(self, code: types.CodeType, function: Any, outside: dict[str, Any]) -> None:
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation == "LOAD_GLOBAL":
                for scope in (function.__globals__, function.__builtins__):
                    if name in scope:
                        outside.setdefault(name, scope[name])
            elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                self.names.add(name)
            elif operation == "RAISE_VARARGS":
                # The machine code holds the line for its traceback. Other code may move freely.
                self._note([x for at, to, x in code.co_lines() if at <= instruction.offset < to])


def _in_order(constant: Any) -> Any:
    """Sort a frozenset, whose order would differ from one process to the next."""
    return tuple(sorted(constant, key=repr)) if isinstance(constant, frozenset) else constant


def _functions_named(module: Any, names: list[str], seen: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the plain functions that code with these names can reach through a user's module."""
    if not is_users_module(module) or module.__name__ in seen:
        return
    seen.add(module.__name__)
    for name in names:
        if inspect.isfunction(value := vars(module).get(name)):
            yield name, value
        yield from _functions_named(value, names, seen)


def recipe_of(dispatcher: Any) -> tuple[list[Any] | None, dict[str, Any]] | None:
    """Return the signatures and options given to `numba.jit`, or `None` if there was more."""
    if type(dispatcher) is not CPUDispatcher or dispatcher._compiler.pipeline_class is not Compiler:
        return None
    signatures = None if dispatcher._can_compile else dispatcher.nopython_signatures
    return signatures, dispatcher.targetoptions | {"locals": dict(dispatcher.locals)}


def is_known_to_numba(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _KNOWN_TO_NUMBA


def is_library(module: str | None) -> bool:
    """Whether a module belongs to a package whose version is part of a kernel's key."""
    package = (module or "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "numba", "mujoco")
    # A user's own module can have the name of a standard one.
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or not path.endswith(".py") or path.startswith(_STANDARD_FOLDER)


def is_users_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and not is_library(value.__name__)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield a function's code, and that of the functions and comprehensions inside it."""
    yield code
    for part in code.co_consts:
        if isinstance(part, types.CodeType):
            yield from codes_in(part)


def names_in(code: types.CodeType) -> set[str]:
    """Return the names of the globals and attributes that a function uses."""
    return {name for part in codes_in(code) for name in part.co_names}
