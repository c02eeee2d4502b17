"""Support for Jupyter kernels: source files for MindSpore, and freeing old environments."""

import ast
import atexit
import contextlib
import functools
import gc
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any


def tidy_after_cell(forget_functions: Callable[[], None]) -> None:
    """In a kernel, free what the running cell replaces, once it ends. Elsewhere, do nothing."""
    if "ipykernel" in sys.modules and (tidier := _join_kernel(forget_functions)):
        tidier.is_due = True


@functools.cache
def _join_kernel(forget_functions: Callable[[], None]) -> "_Tidier | None":
    from ipykernel.compiler import get_tmp_directory
    from IPython.core.getipython import get_ipython

    if not (shell := get_ipython()):
        return None
    files, tidier = _CellFiles(Path(get_tmp_directory())), _Tidier(shell, forget_functions)
    files.write()
    shell.ast_transformers.append(files)
    shell.events.register("post_run_cell", tidier.tidy)
    return tidier


class _Tidier:
    """Frees, after a notebook's cell, the environments that the cell has replaced.

    An environment that has lost its name keeps its workers until nothing refers to it. A cache, a
    cycle or the last error's frames may still do so, for as long as the kernel lives.
    """

    def __init__(self, shell: Any, forget_functions: Callable[[], None]) -> None:
        self._shell, self._forget_functions = shell, forget_functions
        self._last_error: BaseException | None = None
        self.is_due = False

    def tidy(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if (error or self.is_due) and error is not self._last_error:
            self._forget_last_error(is_replaced=error is not None)
            self._last_error = error
        if self.is_due:
            self.is_due = False
            self._forget_functions()
            gc.collect()

    def _forget_last_error(self, is_replaced: bool) -> None:
        """Empty the last error's frames. MindSpore keeps an error from a graph for ever."""
        if error := self._last_error:
            traceback.clear_frames(error.__traceback__)
            for frame, _ in traceback.walk_tb(error.__traceback__):
                frame.f_locals  # noqa: B018  Reading it refreshes the copy that IPython caused.
            error.__traceback__ = error.__cause__ = error.__context__ = None
        if not is_replaced:  # These are for `%debug`.
            for name in ("last_type", "last_value", "last_traceback", "last_exc"):
                vars(sys).pop(name, None)
            self._shell.InteractiveTB.tb = None


class _CellFiles(ast.NodeTransformer):
    """Writes each cell to the file that the kernel names for it, as its debugger does.

    MindSpore reads that file while it compiles. Without it, it logs an error for each operator,
    and its real errors lack their lines of code.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: list[Path] = []
        atexit.register(self._remove)

    def visit(self, tree: Any) -> Any:
        """Write the files, and leave the tree alone. IPython calls this before it runs a cell."""
        self.write()
        return tree

    def write(self) -> None:
        for name in list(linecache.cache):
            if name.startswith(f"{self._folder}{os.sep}") and not os.path.exists(name):
                with contextlib.suppress(OSError):  # The cell runs all the same.
                    self._folder.mkdir(0o700, exist_ok=True)
                    with open(name, "x", encoding="utf-8", opener=_open_privately) as file:
                        self._written.append(Path(name))
                        file.writelines(linecache.getlines(name))

    def _remove(self) -> None:
        with contextlib.suppress(OSError):
            for path in self._written:
                path.unlink(missing_ok=True)
            self._folder.rmdir()


def _open_privately(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
