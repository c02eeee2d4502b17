"""Functions that we write out as source, for the compiler.

Its time for a loop or a comprehension that builds a nest grows with the square of the number of
tensors. One expression that spells the nest out takes hardly any.
"""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

_numbers = itertools.count()


class Writer:
    """The parts of one function's expression, and then the function."""

    def __init__(self) -> None:
        self._scope: dict[str, Any] = {}

    def name_for(self, value: Any) -> str:
        """Return the name under which the function finds this value."""
        name = f"constant_{len(self._scope)}"
        self._scope[name] = value
        return name

    def tuple_of(self, parts: Iterable[str]) -> str:
        return "(" + "".join(f"{part}, " for part in parts) + ")"

    def dict_of(self, items: Iterable[tuple[Any, str]]) -> str:
        """Spell out a dict whose keys are given as values, and whose parts as expressions."""
        return "{" + ", ".join(f"{self.name_for(key)}: {part}" for key, part in items) + "}"

    def function(self, title: str, arguments: Iterable[str], result: str) -> Callable[..., Any]:
        """Build a function of arguments with these names, which returns the expression `result`."""
        # MindSpore would warn of each function of the same name that it is being compiled again.
        name = f"{title}_{next(_numbers)}"
        source = (
            f"def build({', '.join(self._scope)}):\n"
            f"    def {name}({', '.join(arguments)}):\n"
            f"        return {result}\n"
            f"    return {name}\n"
        )
        module: dict[str, Any] = {"__name__": __name__}
        exec(compile(source, os.devnull, "exec"), module)
        function = module["build"](**self._scope)
        # The compiler looks here for the source of a function whose file does not have it.
        function.source = source.splitlines(keepends=True)[1:3], 2
        return function
