"""Reading a user's vector class, to tell whether it can have some rows reset without the others.

`make` may not reset or step a source to find out, and a class that cannot gives wrong numbers
rather than an error. So its methods are read instead: do they keep anything, and do they know of
`reset_mask`?
"""

import collections
import dis
import inspect
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

# What their classes do is known, and is dealt with in `simulators` and `wrapper_stack`.
_KNOWN_PACKAGES = ("gymnasium", "ale_py", "envpool")
# MO-Gymnasium's simulators keep only a buffer of rewards beside what Gymnasium's keep.
_KNOWN_CLASSES = ("MOSyncVectorEnv", "MOAsyncVectorEnv")
RESETTING = ("reset", "reset_async", "reset_wait", "observations")
STEPPING = ("step", "step_async", "step_wait")
_CONTAINERS = (np.ndarray, list, dict, set, collections.deque)
_WRITING_CALLS = {"fill", "put", "putmask", "copyto", "append", "appendleft", "extend", "add"}
_WRITING_CALLS |= {"update", "clear", "pop", "insert", "setdefault"}


class OwnCode:
    """The methods of a vector environment or wrapper that no known package wrote."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self._methods: dict[str, list[FunctionType]] = collections.defaultdict(list)
        self._inherited: list[FunctionType] = []
        for kind in type(layer).__mro__:
            for name, member in vars(kind).items():
                method = inspect.unwrap(member) if inspect.isfunction(member) else None
                if not inspect.isfunction(method):
                    continue
                is_known = str(method.__module__).partition(".")[0] in _KNOWN_PACKAGES
                is_known = is_known or kind.__name__ in _KNOWN_CLASSES
                (self._inherited if is_known else self._methods[name]).append(method)

    def defines(self, names: Iterable[str]) -> bool:
        return any(name in self._methods for name in names)

    def reads_mask(self) -> bool:
        return any(
            "reset_mask" in code.co_consts
            or any(_is_mask_key(function.__globals__.get(name)) for name in code.co_names)
            for function in self._reached_from(RESETTING)
            for code in _nested(function.__code__)
        )

    def steps_in_reset(self) -> bool:
        return any(step.argval == "step" for step in _instructions(self._reached_from(RESETTING)))

    def inherited_state(self) -> set[str]:
        return _assigned(_instructions(self._inherited))

    def state_in(self, methods: Iterable[str], but: Collection[str] = ()) -> list[str]:
        """The attributes that these methods, or what they call, may change."""
        steps = _instructions(self._reached_from(methods))
        named = {step.argval for step in steps if step.opcode in dis.hasname}
        writes = bool(named & _WRITING_CALLS) or any(map(_writes_in_place, steps))
        changed = {
            name
            for name, value in vars(self._layer).items()
            if name in named and (writes if isinstance(value, _CONTAINERS) else _has_state(value))
        }
        return sorted((changed | _assigned(steps)).difference(but))

    def _reached_from(self, names: Iterable[str]) -> list[FunctionType]:
        """The methods of these names, with the methods and neighbouring functions they name."""
        found = [method for name in names for method in self._methods.get(name, ())]
        for function in found:
            for name in {name for code in _nested(function.__code__) for name in code.co_names}:
                helper: Any = function.__globals__.get(name)
                is_near = inspect.isfunction(helper) and helper.__module__ == function.__module__
                callees: list[Any] = self._methods.get(name, [helper] if is_near else [])
                found += [callee for callee in callees if callee not in found]
        return found


def _is_mask_key(value: Any) -> bool:
    return isinstance(value, str) and value == "reset_mask"


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(functions: Iterable[FunctionType]) -> list[dis.Instruction]:
    codes = (code for function in functions for code in _nested(function.__code__))
    return [step for code in codes for step in dis.get_instructions(code)]


def _assigned(steps: Iterable[dis.Instruction]) -> set[str]:
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


def _writes_in_place(step: dis.Instruction) -> bool:
    return step.opname.startswith(("STORE_SUBSCR", "STORE_SLICE", "INPLACE_")) or (
        step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    )


def _has_state(value: Any) -> bool:
    """Whether this is an object that its own methods may change, such as running statistics."""
    is_fixed = isinstance(value, (VectorEnv, gymnasium.Space, type)) or inspect.isroutine(value)
    return hasattr(value, "__dict__") and not (is_fixed or inspect.ismodule(value))
