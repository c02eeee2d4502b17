"""Emptying the caches by which MindSpore would keep a notebook's old environments alive."""

from mindspore_envs.bridge.patches.internals import api
from mindspore_envs.core.notebooks import tidy_after_cell


def tidy_after_this_cell() -> None:
    """In a kernel, free what the running cell replaces, once it ends."""
    tidy_after_cell(forget_compiled_functions)


def forget_compiled_functions() -> None:
    """Clear MindSpore's caches of signatures, which keep each compiled function alive."""
    for value in vars(api).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()
