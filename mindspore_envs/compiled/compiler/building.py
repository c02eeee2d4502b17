"""Compiling the kernel of a batch, once for all the batches and runs that would get its code."""

import hashlib
import re
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import compiler, imputils
from numba.core.codegen import JITCodeLibrary
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.typing import templates

from mindspore_envs.compiled.captures import Captures, is_library
from mindspore_envs.compiled.compiler import episodes
from mindspore_envs.compiled.compiler.field_types import NeedsStrides
from mindspore_envs.compiled.compiler.functions import compilable, is_typed, refusal
from mindspore_envs.compiled.compiler.intrinsics import add_atomically, call_at, pointer_to
from mindspore_envs.compiled.compiler.rewriting import RETURNS_PARTS, readable
from mindspore_envs.compiled.compiler.row_types import BATCH_TYPES, first_row, row_type
from mindspore_envs.compiled.compiler.rows import Group
from mindspore_envs.compiled.global_generators import unseeded
from mindspore_envs.core import disk_cache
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
# How functions that call each other in a circle do so: by addresses that only this process has.
_LATE_CALL = ".numba.unresolved$"
_run = compilable(episodes.run)
# By tag: a kernel, and the objects whose addresses are part of that tag.
_BUILT: dict[str, tuple[Any, list[Any]]] = {}


def kernel_of(batch: Group, observes_dicts: bool, captures: Captures) -> Any:
    """Return the kernel from this process, from the disk or from the compiler, in that order.

    `observes_dicts` is whether `observe` or `global_state` fills a Dict space.
    """
    env, unknown = captures.env, _unknown_code(captures)
    idle = np.array(getattr(batch.owner, "idle", None)).tolist()
    addresses = [(index, id(value)) for index, value in unknown.items()]
    facts = captures.digest, batch.form(), idle, observes_dicts, addresses
    tag = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    if tag in _BUILT:
        return _BUILT[tag][0]
    if not unknown and (compiled := disk_cache.load(tag)):
        kernel = _dispatcher(tag)
        kernel.add_overload(compiled)
    else:
        if observes_dicts:
            observing = Captures(env, ["observe", "global_state"]).functions
            RETURNS_PARTS.update(readable(function.__code__) for function in observing)
        with disk_cache.announced(_notice(env, list(unknown.values()))):
            kernel = _build(env, batch, tag)
        compiled = kernel.overloads[kernel.signatures[0]]
        code = compiled.library.get_llvm_str()
        if draw := _DRAW.search(code):
            raise unseeded(env, "np.random" if draw[1] == "np" else "random")
        if not unknown and _LATE_CALL not in code:
            disk_cache.save(tag, compiled)
    kernel.disable_compile()
    _BUILT[tag] = kernel, list(unknown.values())
    return kernel


def _notice(env: Any, unknown: list[Any]) -> str:
    text = f"compiling {type(env).__name__}."
    if unknown:
        name = getattr(unknown[0], "__name__", type(unknown[0]).__name__)
        text += f" Its kernel is not kept on disk, since a change to {name} could not be seen."
    return text


def _unknown_code(captures: Captures) -> dict[int, Any]:
    """Return what may go into the kernel and is not in the digest, by its index."""
    suspects = [*captures.opaque, *captures.functions]
    unknown = {
        index: value
        for index, value in enumerate(suspects)
        if not _is_ours(value) and (is_typed(value) or type(value).__module__.startswith("numba."))
    }
    # Such a block calls back into Python.
    escapes = [numba.objmode] if "objmode" in captures.names else []
    return unknown | dict(enumerate([*escapes, *_foreign_extensions()], len(suspects)))


def _is_ours(value: Any) -> bool:
    """Whether it is this package's code, all of which is in the key of every entry on disk."""
    scope = getattr(value, "__globals__", {})
    return str(scope.get("__name__")).partition(".")[0] == __name__.partition(".")[0]


def _foreign_extensions() -> list[Any]:
    """Return the code by which others have extended numba for NumPy's and Python's functions.

    A kernel reaches it without naming it.
    """
    typing, lowering = templates.builtin_registry, imputils.builtin_registry
    forms = [x for _, kind in typing.globals for x in getattr(kind, "templates", ())]
    pairs = [(x.key, getattr(x, "_overload_func", None)) for x in forms + typing.attributes]
    pairs += [(target, function) for function, target, _ in lowering.functions]
    return [
        function
        for target, function in pairs
        if (scope := getattr(function, "__globals__", None))
        and not (_is_ours(function) or is_library(scope.get("__name__")))
        and (isinstance(target, np.ufunc) or is_library(getattr(target, "__module__", None)))
    ]


def _build(env: Any, batch: Group, tag: str) -> Any:
    """Compile the kernel. Fields count as contiguous, which is quicker, until that fails."""
    state: Any = batch.members["state"]
    while True:
        # numba remembers the type that a name stood for, even after a failure.
        name = f"{tag}_{len(BATCH_TYPES)}"
        BATCH_TYPES[name] = row_type(batch, name)
        kernel = _dispatcher(name)
        try:
            kernel.compile(_SIGNATURE)
        except NeedsStrides as need:
            state.strided |= set(need.args)
        except (NumbaError, UnsupportedBytecodeError, NotImplementedError) as error:
            raise refusal(error, type(env)) from None
        else:
            return kernel


class _ClosedLibrary(JITCodeLibrary):
    """Machine code that keeps the functions that it calls to itself.

    numba tells functions of one name apart by a count, which starts anew in each process. So a
    kernel from the disk could otherwise be linked to another function that has the same name.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal


class _KernelCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        self.state.library = _ClosedLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


@numba.njit(nogil=True)
def _reaches(counters: Array, index: int, least: int, yield_core: int) -> bool:
    for _ in range(_YIELDS):
        for _ in range(_SPINS_TO_A_YIELD):
            if add_atomically(counters, index, 0) >= least:
                return True
        call_at(yield_core, ())
    return False


def _dispatcher(tag: str) -> Any:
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

    # numba names symbols after this, and two kernels must not share one.
    kernel.__qualname__ = f"kernel_{tag}"
    return numba.njit(nogil=True, pipeline_class=_KernelCompiler)(kernel)
