"""Reaching into MindSpore's own classes."""

import sys
from collections.abc import Callable
from typing import Any

import mindspore as ms

# The module that compiles and runs graphs. Its name differs between releases.
api: Any = sys.modules[ms.jit.__module__]


def wrap_method(class_name: str, name: str, decorator: Callable[[Any], Any]) -> None:
    """Replace a method of one of `api`'s classes with its decorated form."""
    owner = getattr(api, class_name)
    setattr(owner, name, decorator(getattr(owner, name)))
