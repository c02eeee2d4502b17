"""Giving the compiler the source that the program runs, even if its file was edited since."""

import contextlib
import inspect
import os
import threading
import tokenize
from collections.abc import Iterator
from types import CodeType
from typing import Any

import psutil

from mindspore_envs.bridge.export.conversion.errors import NotConvertible


@contextlib.contextmanager
def as_loaded() -> Iterator[None]:
    """Give the compiler each function's source as it was loaded, within this context.

    The compiler reads a function from its file, at the line where it was when it was loaded.

    Within this context it gets a function that has moved from its new place. One that has changed
    raises NotConvertible, in place of whatever the compiler makes of that.
    """
    read, thread, changed = inspect.getsourcelines, threading.get_ident(), []
    started = psutil.Process().create_time()

    def read_as_loaded(function: Any) -> tuple[list[str], int]:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if threading.get_ident() != thread or not code or not _is_newer(code.co_filename, started):
            return read(function)
        if found := _find(code):
            return found
        changed.append(
            f"{code.co_name} in {code.co_filename} was edited while the program ran, and MindSpore "
            "compiles it from that file. Undo the edit, or start the program again."
        )
        raise NotConvertible(changed[0])

    inspect.getsourcelines = read_as_loaded  # type: ignore[assignment]
    try:
        yield
    finally:
        inspect.getsourcelines = read
        if changed:
            raise NotConvertible(changed[0]) from None


def _is_newer(path: str, time: float) -> bool:
    return os.path.isfile(path) and os.path.getmtime(path) > time


def _find(code: CodeType) -> tuple[list[str], int] | None:
    """Find the lines of its file that compile to this code, and the number of the first."""
    try:
        with tokenize.open(code.co_filename) as file:
            lines = file.readlines()
        module = compile("".join(lines), code.co_filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    wanted = _meaning(code)
    starts = [each.co_firstlineno for each in _nested(module) if _meaning(each) == wanted]
    if not starts:
        return None
    start = min(starts, key=lambda line: abs(line - code.co_firstlineno))
    return inspect.getblock(lines[start - 1 :]), start


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _meaning(code: CodeType) -> tuple[Any, ...]:
    """Return what a code object does, without where it stands in its file."""
    constants = [_meaning(x) if isinstance(x, CodeType) else (type(x), x) for x in code.co_consts]
    return code.co_name, code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants
