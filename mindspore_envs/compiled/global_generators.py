"""Refusing an environment that draws from `np.random` or `random`, which no seed of ours controls.

A kernel's machine code shows whether it can draw from them. With `jit=False` there is none, so the
generators' states are compared before and after the environment's code runs.
"""

import ctypes
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import _helperlib

# A Mersenne Twister's words and its place among them, in NumPy, CPython and numba alike. Reading
# them takes a small part of the time that asking a generator for its state does.
_TWISTER_BYTES = 4 * 625
_PYTHONS = random.random.__self__  # type: ignore[attr-defined]
_NUMPYS = np.random.random.__self__  # type: ignore[attr-defined]
# In the order of `_states`, each with whether threads share it. Each thread has numba's for itself.
_GENERATORS = (("np.random", True), ("random", True), ("np.random", False), ("random", False))


def unseeded(env: object, source: str) -> TypeError:
    return TypeError(
        f"{type(env).__name__} draws from {source}, which neither the seed nor a saved state "
        "controls. Draw from the rng that reset and step are given: it has random, uniform, "
        "integers, normal, exponential, choice, permutation and shuffle. For noise in observe, "
        "keep a draw in the state."
    )


class DrawWatch:
    """Runs an environment's uncompiled code, and refuses it if it draws from a global generator.

    Where there are other threads, a change may be their doing: a learner shuffles its minibatches
    while a rollout is collected. The calls that follow are then profiled, which is slow but sees
    this thread alone, until the next change shows who draws.
    """

    def __init__(self, env: object) -> None:
        self._env, self._is_in_doubt = env, False

    def run(self, code: Callable[..., None], *arguments: Any) -> None:
        was_alone, before = len(sys._current_frames()) == 1, _states()
        called: set[str] = set()
        if is_profiled := self._is_in_doubt and sys.getprofile() is None:
            called = _generators_called(code, arguments)
        else:
            code(*arguments)
        after = _states()
        if after == before:
            return
        for (name, is_shared), earlier, later in zip(_GENERATORS, before, after, strict=True):
            if earlier != later and (was_alone or not is_shared or name in called):
                raise unseeded(self._env, name)
        self._is_in_doubt = not is_profiled


def _states() -> tuple[Any, ...]:
    numpys = np.random.get_bit_generator()
    is_twister = type(numpys) is np.random.MT19937
    return (
        _twister_at(numpys.ctypes.state_address) if is_twister else repr(numpys.state),
        _twister_at(id(_PYTHONS) + object.__basicsize__),
        _twister_at(_helperlib.rnd_get_np_state_ptr()),
        _twister_at(_helperlib.rnd_get_py_state_ptr()),
    )


def _twister_at(address: int) -> bytes:
    return ctypes.string_at(address, _TWISTER_BYTES)


def _generators_called(code: Callable[..., None], arguments: tuple[Any, ...]) -> set[str]:
    """Run `code`, and return the names of the shared generators that it called."""
    names: set[str] = set()

    def note(frame: Any, event: str, function: Any) -> None:
        if event != "c_call":
            return
        if function.__self__ is _PYTHONS:
            names.add("random")
        elif function.__self__ is _NUMPYS or function.__module__ == "numpy.random.mtrand":
            names.add("np.random")

    sys.setprofile(note)
    try:
        code(*arguments)
    finally:
        sys.setprofile(None)
    return names
