"""Reaching into MindSpore's own classes."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import mindspore as ms

# The module that compiles and runs graphs. Its name differs between releases.
api: Any = sys.modules[ms.jit.__module__]
# At each call of a graph, MindSpore reads from this variable whether to queue it.
PIPELINE = "MS_DEV_JIT_PIPELINE"


def restore_pipeline() -> None:
    """Undo an `os.putenv` of `PIPELINE`. `os.environ` still has the user's own setting, if any."""
    if PIPELINE in os.environ:
        os.putenv(PIPELINE, os.environ[PIPELINE])
    else:
        os.unsetenv(PIPELINE)


def parser_class() -> Any:
    """Return the class that reads a function's source for the compiler. It moved in 2.9."""
    has_moved = tuple(map(int, ms.__version__.split(".")[:2])) >= (2, 9)
    package = "graph._parse" if has_moved else "_extends.parse"
    return importlib.import_module(f"mindspore.{package}.parser").Parser


def wrap_method(class_name: str, name: str, decorator: Callable[[Any], Any]) -> None:
    """Replace a method of one of `api`'s classes with its decorated form."""
    owner = getattr(api, class_name)
    setattr(owner, name, decorator(getattr(owner, name)))
