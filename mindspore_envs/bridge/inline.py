"""Running a user's cell from Python as one instance of a batch, even while a graph waits for it.

The cell's operators then call their functions directly. What they give depends on the `Values`
that the calling thread has asked for.
"""

import contextlib
import enum
import os
import threading
from collections.abc import Iterator

from mindspore_envs.bridge.runtime import threads_in_callback
from mindspore_envs.core.nests import Nest, leaves, map_leaves

_JIT = "MS_JIT"


class Values(enum.Enum):
    """What passes between the operators of a cell that is an instance of a batch."""

    TENSORS = enum.auto()
    # For a cell that only hands values from one host operator to the next.
    ARRAYS = enum.auto()
    # For a dry run, which finds out whether that is so. No operator's function is called.
    TOKENS = enum.auto()


class _Current(threading.local):
    values: Values | None = None


current = _Current()


class Token:
    """A stand-in for a tensor, which can be passed on and has no other use."""

    def __bool__(self) -> bool:
        raise TypeError("A token has no value.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def tokens_for(results: Nest, arguments: Nest) -> Nest:
    """Return what a host operator gives in a dry run: a token for each leaf of `results`."""
    if not all(isinstance(argument, Token) for argument in leaves(arguments)):
        raise TypeError("An argument comes from no host operator.")
    return map_leaves(lambda _: Token(), results)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Let this thread use tensors, and have whatever it calls run without being compiled.

    MindSpore cannot start one graph within another. A graph that is waiting for this thread must
    have been started without MindSpore's queue, as `patches.for_instances` arranges.
    """
    thread, outer, setting = threading.get_ident(), current.values, os.environ.get(_JIT)
    is_in_callback = thread in threads_in_callback
    try:
        threads_in_callback.discard(thread)
        current.values, os.environ[_JIT] = Values.TENSORS, "0"
        yield
    finally:
        current.values = outer
        if setting is None:
            os.environ.pop(_JIT, None)
        else:
            os.environ[_JIT] = setting
        if is_in_callback:
            threads_in_callback.add(thread)
