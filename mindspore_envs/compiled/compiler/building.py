"""Compiling the kernel of a batch, once for all the batches that would get the same code."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from mindspore_envs.compiled.captures import Captures
from mindspore_envs.compiled.compiler import episodes
from mindspore_envs.compiled.compiler.field_types import NeedsStrides
from mindspore_envs.compiled.compiler.functions import (
    LIBRARY_FOLDER,
    compilable,
    has_overload,
    refusal,
)
from mindspore_envs.compiled.compiler.intrinsics import add_atomically, call_at, pointer_to
from mindspore_envs.compiled.compiler.rewriting import RETURNS_PARTS
from mindspore_envs.compiled.compiler.row_types import BATCH_TYPES, first_row, row_type
from mindspore_envs.compiled.compiler.rows import Group
from mindspore_envs.compiled.global_generators import unseeded
from mindspore_envs.core.disk_cache import cached
from mindspore_envs.core.nests import Array

# A kernel's `spins` when no other thread shares its counters.
ALONE = -1
_SIGNATURE = "b1(i8[::1], i8, i8, i8, i8[::1], i8[::1], i8[::1], i8, i8)"
# A job's counters. For costly instances, two addresses follow: of the next job's counters, and of
# the function that lets another thread have the core.
_TAKEN, _FINISHED, FOLLOWING, YIELD = range(4)
# The patience of such a job's threads, which comes to about half a millisecond.
_YIELDS, _SPINS_TO_A_YIELD = 40, 2000
# How machine code reaches numba's own generators, which stand in for NumPy's and Python's.
_DRAW = re.compile(r"\bcall\b.*@numba_get_(np|py)_random_state\(")
_run = compilable(episodes.run)
# By tag: a kernel, and the objects whose addresses are part of that tag.
_BUILT: dict[str, tuple[Any, list[Any]]] = {}


def kernel_of(
    batch: Group, observes_dicts: bool, captures: Captures, sources: list[Path] | None
) -> Any:
    """`observes_dicts` is whether `observe` or `global_state` fills a Dict space.

    With `sources`, the files that hold all the environment's code, the kernel is also kept on disk.
    """
    env = captures.env
    files = sorted(LIBRARY_FOLDER.rglob("*.py")) + sources if sources else []
    # The code of these says nothing of what is compiled for them.
    overloaded = [] if sources else list(filter(has_overload, captures.functions))
    view = batch.owner.__name__, np.array(getattr(batch.owner, "idle", None)).tolist()
    facts = (
        type(env).__name__,
        view,
        captures.digest,
        batch.form(),
        list(map(id, overloaded)),
    )
    parts = [repr(facts).encode(), *map(Path.read_bytes, files)]
    tag = hashlib.sha256(b"".join(parts)).hexdigest()[:24]
    if tag not in _BUILT:
        if observes_dicts:
            observing = Captures(env, ["observe", "global_state"]).functions
            RETURNS_PARTS.update(function.__code__ for function in observing)
        try:
            built = _build(env, batch, tag, bool(sources) and not captures.held)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise refusal(error, type(env)) from None
        _BUILT[tag] = built, captures.held + overloaded
    return _BUILT[tag][0]


def _build(env: Any, batch: Group, tag: str, is_cached: bool) -> Any:
    """Fields are taken to be contiguous, which is quicker, until the code shows otherwise."""
    state: Any = batch.members["state"]
    while True:
        # numba remembers the type that a name stood for, even after a failure.
        name = f"{tag}_{len(state.strided if is_cached else BATCH_TYPES)}"
        BATCH_TYPES[name] = row_type(batch, name)
        try:
            kernel = _compile(name, is_cached)
            break
        except NeedsStrides as need:
            state.strided |= set(need.args)
    # A kernel from the disk has no code to show, but only built-in environments are kept there.
    if not is_cached and (draw := _DRAW.search(kernel.inspect_llvm(kernel.signatures[0]))):
        raise unseeded(env, "np.random" if draw[1] == "np" else "random")
    return kernel


@numba.njit(nogil=True)
def _reaches(counters: Array, index: int, least: int, yield_core: int) -> bool:
    for _ in range(_YIELDS):
        for _ in range(_SPINS_TO_A_YIELD):
            if add_atomically(counters, index, 0) >= least:
                return True
        call_at(yield_core, ())
    return False


def _compile(tag: str, is_cached: bool) -> Any:
    def kernel(
        addresses: Array,
        task: int,
        size: int,
        chunk_size: int,
        ids: Array,
        counters: Array,
        scratch: Array,
        failed: int,
        spins: int,
    ) -> bool:
        batch = first_row(tag, addresses)
        chunks = len(ids) or -(-size // chunk_size)
        if spins == ALONE:
            counters[_TAKEN] = counters[_FINISHED] = 0
        add_atomically(counters, _FINISHED, failed)
        while True:
            chunk = add_atomically(counters, _TAKEN, 1)
            if chunk >= chunks:
                break
            start = ids[chunk] if len(ids) else chunk * chunk_size
            stop = start + 1 if len(ids) else min(size, start + chunk_size)
            _run(batch, task, start, stop, scratch[:1], scratch[1:])
            add_atomically(counters, _FINISHED, 1)
        # The last chunk is a few microseconds from done: far less than sleeping and waking.
        for _ in range(spins):
            if add_atomically(counters, _FINISHED, 0) == chunks:
                return True
        if len(counters) <= FOLLOWING:
            return False
        is_done = _reaches(counters, _FINISHED, chunks, counters[YIELD])
        if not spins:
            # A helper that left now would fight the caller for the GIL, and then have to be woken.
            following = numba.carray(pointer_to(counters[FOLLOWING]), 1, np.int64)
            _reaches(following, _TAKEN, 1, counters[YIELD])
        return is_done

    # numba names cache files and symbols after this, and two kernels must not share either.
    kernel.__qualname__ = f"kernel_{tag}"
    function = numba.njit(nogil=True)(kernel)
    (cached(function) if is_cached else function).compile(_SIGNATURE)
    function.disable_compile()
    return function
