"""One call into MuJoCo for one instance. It is compiled once, and is the same for every model.

An instance's values live in columns. A call takes a free workspace, which is an `MjModel` and an
`MjData`, copies the instance's row in, runs MuJoCo, and copies the row out again.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from mindspore_envs.compiled.compiler.intrinsics import call_at, pointer_to
from mindspore_envs.compiled.compiler.views import RESTARTS_REMEDY
from mindspore_envs.compiled.physics.library import TRAP
from mindspore_envs.compiled.physics.messages import UNSTABLE
from mindspore_envs.core.disk_cache import cached
from mindspore_envs.core.nests import Array

# These tasks change an instance. `SETTLE` is `FORWARD` with no check of the accelerations.
STEP, FORWARD, SETTLE, RESET, KEYFRAME = range(5)
# These only ask about it.
RAY, JAC_SITE, JAC_BODY, JAC_GEOM = range(5, 9)
# Each task so far has a program, which is a list of functions. A step repeats its first.
_PROGRAMS, _MOST_FUNCTIONS = 9, 5
SEAL, REFRESH, DERIVE = range(9, 12)
# Where some bytes lie in a workspace, and where they lie for row 0.
TRANSFER = np.dtype([("address", "i8"), ("column", "i8"), ("stride", "i8"), ("size", "i8")])
# Each of these is the address and the length of an array of transfers.
_LISTS = (
    *("inputs", "outputs", "watched", "values", "applied", "own_model", "first_model"),
    *("sources", "loaded_sources", "settable", "usual", "derived", "ray_inputs", "jac_inputs"),
)
# Where a number lies in a workspace, its bounds, and where the message for it lies.
BOUND = np.dtype([("address", "i8"), ("low", "f8"), ("high", "f8"), ("text", "i8"), ("size", "i8")])
SYMBOLS = (
    *("guard", "stop_clock", "start_clock", "mjcb_time"),
    *("mj_setConst", "mj_resetData", "mj_contactForce"),
)
# The addresses of `ncon` and of the pointer to the contacts, and the layout of a contact.
CONTACT_ADDRESSES = ("ncon", "first_contact", "contact_bytes", "geoms_at", "frame_at")
# An instance has a table of contacts. Its first number says how many pairs of geoms touch, and
# each later row has such a pair's two ids, and the force on the second.
PAIR_WIDTH = 5
WORKSPACE = np.dtype(
    [
        ("trap", TRAP),
        *[(name, "i8") for name in ("is_taken", "thread", "model", "data", "checksums")],
        # `model_row` is 1 more than the row whose values the model holds, or 0.
        *[(name, "i8") for name in ("model_row", "pairs", "pair_rows", *CONTACT_ADDRESSES)],
        # Unless instances' geoms differ, any instance's model serves for a ray or a Jacobian.
        ("shapes_differ", "i8"),
        *[(name, "i8") for name in ("get_thread", *SYMBOLS)],
        *[(name, "i8", 2) for name in (*_LISTS, "bounds")],
        ("programs", "i8", (_PROGRAMS, _MOST_FUNCTIONS)),
    ]
)
# A multiple of the cache line, which also aligns each `jmp_buf`.
WORKSPACE_BYTES = 64 * -(-WORKSPACE.itemsize // 64)
# A link. It ends with the workspace that last loaded its model, the addresses of the two rows of
# its scratch space, and a byte for each group that a ray may hit.
_FIRST, _COUNT, _ROW, _ENTRY, _HOLDER, _SCRATCH, _MORE_SCRATCH, GROUPS = range(8)
_INTEGER = ir.IntType(64)
_compiled = numba.njit(nogil=True, error_model="numpy")


class MujocoError(RuntimeError):
    """An error that MuJoCo reported. Its argument is the bytes of the message."""

    def __str__(self) -> str:
        text = bytes(self.args[0]).partition(b"\0")[0].decode(errors="replace").strip()
        if UNSTABLE in text:
            text += " Shorten the model's timestep, or limit its forces and controls. "
            text += RESTARTS_REMEDY
        return text


@intrinsic
def _copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


@intrinsic
def _exchange(typing_context: Any, address: Any, value: Any) -> Any:
    """Store a word atomically, and return what was there."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], _INTEGER.as_pointer())
        return builder.atomic_rmw("xchg", pointer, values[1], "acq_rel")

    return types.int64(types.int64, types.int64), generate


_IS_TAKEN_AT = WORKSPACE.fields["is_taken"][1]  # type: ignore[index]


@_compiled
def _workspace(address: int) -> Any:
    return numba.carray(pointer_to(address), 1, WORKSPACE)[0]


@_compiled
def _transfers(listed: Array) -> Any:
    return numba.carray(pointer_to(listed[0]), listed[1], TRANSFER)


@_compiled
def _load(listed: Array, row: int) -> None:
    for each in _transfers(listed):
        _copy(each.address, each.column + row * each.stride, each.size)


@_compiled
def _store(listed: Array, row: int) -> None:
    for each in _transfers(listed):
        _copy(each.column + row * each.stride, each.address, each.size)


@_compiled
def _words(transfer: Any, row: int) -> Any:
    address = transfer.column + row * transfer.stride
    return numba.carray(pointer_to(address), transfer.size // 4, np.uint32)


@_compiled
def _checksum(listed: Array, row: int) -> Any:
    total = np.uint64(0)
    for each in _transfers(listed):
        for word in _words(each, row):
            total = (total ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
            total ^= total >> np.uint64(32)
    return np.int32(total)


@_compiled
def _take(first: int, count: int) -> int:
    """Take a free workspace, and return its address.

    There is one for each thread. This thread's last is preferred, as it is still in its cache.
    """
    thread, turn = call_at(_workspace(first).get_thread, ()), 0
    while True:
        address = first + turn % count * WORKSPACE_BYTES
        space = _workspace(address)
        if (turn >= count or space.thread == thread) and not _exchange(address + _IS_TAKEN_AT, 1):
            space.thread = thread
            return address
        turn += 1


@_compiled
def _run(address: int, function: int) -> None:
    """Call one of MuJoCo's functions in a workspace, unless a message has come already."""
    space = _workspace(address)
    if function and not space.trap.level:
        call_at(space.guard, (address, function, space.model, space.data))


@_compiled
def _differs(one: Any, other: Any, row: int) -> bool:
    these, those, differs = _words(one, row), _words(other, row), False
    for at in range(len(these)):
        differs |= these[at] != those[at]
    return differs


@_compiled
def _any_differs(listed: Array, others: Array, row: int) -> bool:
    these, those, differs = _transfers(listed), _transfers(others), False
    for index in range(len(these)):
        differs |= _differs(these[index], those[index], row)
    return differs


@_compiled
def _copy_columns(targets: Array, sources: Array, row: int) -> None:
    these, those = _transfers(targets), _transfers(sources)
    for index in range(len(these)):
        to, source = these[index], those[index]
        _copy(to.column + row * to.stride, source.column + row * source.stride, to.size)


@_compiled
def _check_bounds(address: int) -> None:
    space = _workspace(address)
    for each in numba.carray(pointer_to(space.bounds[0]), space.bounds[1], BOUND):
        if not each.low <= numba.carray(pointer_to(each.address), 1, np.float64)[0] <= each.high:
            _copy(space.trap.text.ctypes.data, each.text, each.size)
            space.trap.level = 1
            return


@_compiled
def _load_model(address: int, link: Array) -> None:
    """Load an instance's own values of the model into a workspace.

    What MuJoCo derives from them is kept until one of them changes.
    """
    space, row = _workspace(address), link[_ROW]
    is_loaded = space.model_row == row + 1 and link[_HOLDER] == address
    space.model_row, link[_HOLDER] = row + 1, address
    if not _any_differs(space.values, space.applied, row):
        if not is_loaded:
            _load(space.values, row)
            _load(space.own_model, row)
        return
    _load(space.first_model, row)
    _load(space.values, row)
    _check_bounds(address)
    if _any_differs(space.sources, space.loaded_sources, row):
        _run(address, space.mj_setConst)
        settable, usual = _transfers(space.settable), _transfers(space.usual)
        for index in range(len(settable)):
            each = settable[index]
            if _differs(each, usual[index], row):
                _copy(each.address, each.column + row * each.stride, each.size)
    if space.trap.level:
        # If the values stayed, the reset that might mend them would fail too.
        _copy_columns(space.values, space.applied, row)
        space.model_row = 0
        return
    _store(space.own_model, row)
    _store(space.derived, row)
    _copy_columns(space.applied, space.values, row)


@_compiled
def _store_contacts(address: int, link: Array) -> None:
    """Add up the contact forces for each pair of geoms, before the workspace is given back."""
    space = _workspace(address)
    size = space.pair_rows * PAIR_WIDTH
    pairs = numba.carray(pointer_to(space.pairs + 8 * size * link[_ROW]), size, np.float64)
    force = numba.carray(pointer_to(link[_SCRATCH]), 3, np.float64)
    first = numba.carray(pointer_to(space.first_contact), 1, np.int64)[0]
    for at in range(size):
        pairs[at] = 0
    at = 0
    for index in range(numba.carray(pointer_to(space.ncon), 1, np.int32)[0]):
        contact = first + index * space.contact_bytes
        geoms = numba.carray(pointer_to(contact + space.geoms_at), 2, np.int32)
        frame = numba.carray(pointer_to(contact + space.frame_at), 9, np.float64)
        if not at or pairs[at] != geoms[0] or pairs[at + 1] != geoms[1]:
            pairs[0] += 1
            at += PAIR_WIDTH
            if at == size:
                return
            pairs[at], pairs[at + 1] = geoms[0], geoms[1]
        space.trap.arguments[0], space.trap.arguments[1] = index, link[_SCRATCH]
        _run(address, space.mj_contactForce)
        for entry in range(9):
            pairs[at + 2 + entry % 3] += frame[entry] * force[entry // 3]


@_compiled
def _advance(address: int, link: Array, task: int, number: int) -> None:
    space, row = _workspace(address), link[_ROW]
    _load(space.inputs, row)
    space.trap.arguments[0] = number
    for _ in range(number if task == STEP else 1):
        _run(address, space.programs[task, 0])
    for index in range(1, _MOST_FUNCTIONS):
        _run(address, space.programs[task, index])
    if not space.trap.level:
        _store(space.outputs, row)
        if space.pair_rows:
            _store_contacts(address, link)


@_compiled
def _ask(address: int, link: Array, task: int, number: int) -> None:
    """Cast a ray or find a Jacobian. It loads only the arrays that it reads, as they are."""
    space = _workspace(address)
    arguments = space.trap.arguments
    arguments[0], arguments[1], arguments[2] = link[_SCRATCH], link[_MORE_SCRATCH], number
    if task == RAY:
        arguments[2], arguments[3] = np.int64(link.ctypes.data) + 8 * GROUPS, 1
        arguments[4], arguments[5], arguments[6] = number, 0, 0
    _load(space.ray_inputs if task == RAY else space.jac_inputs, link[_ROW])
    _run(address, space.programs[task, 0])
    if task == RAY:
        numba.carray(pointer_to(link[_SCRATCH]), 1, np.float64)[0] = space.trap.result


def _simulate(link: Array, task: int, number: int) -> None:
    first, row = link[_FIRST], link[_ROW]
    if not first:
        raise ValueError("This physics belongs to an environment that is closed.")
    if task == SEAL or task == REFRESH:  # noqa: SIM109
        # Someone has edited a saved position if its checksum differs, and the rest must follow.
        space = _workspace(first)
        checksum = _checksum(space.watched, row)
        kept = numba.carray(pointer_to(space.checksums + 4 * row), 1, np.int32)
        is_edited, kept[0] = kept[0] != checksum, checksum
        if task == SEAL:
            return
        if is_edited:
            task = SETTLE
        elif space.derived[1] and _any_differs(space.values, space.applied, row):
            task = DERIVE
        else:
            return
    address = _take(first, link[_COUNT])
    space = _workspace(address)
    space.trap.row = row
    if task < RAY or task == DERIVE or space.shapes_differ:
        _load_model(address, link)
    if task < RAY:
        call_at(space.stop_clock, (space.mjcb_time,))
        _advance(address, link, task, number)
        call_at(space.start_clock, (space.mjcb_time,))
    elif task != DERIVE:
        _ask(address, link, task, number)
    if not space.trap.level:
        _exchange(address + _IS_TAKEN_AT, 0)
        return
    message = np.empty(len(space.trap.text), np.uint8)
    _copy(message.ctypes.data, space.trap.text.ctypes.data, len(message))
    # This frees MuJoCo's stack, and clears the counters by which it gives each warning only once.
    space.trap.level = 0
    _run(address, space.mj_resetData)
    space.trap.level = 0
    _exchange(address + _IS_TAKEN_AT, 0)
    raise MujocoError(message)


_ARGUMENTS = (types.int64[::1], types.int64, types.int64)
_dispatcher = cached(_compiled(_simulate))
_dispatcher.compile(_ARGUMENTS)


def links_to(workspaces: Array, scratch: Array) -> Array:
    """Return, for each instance, the row of addresses and numbers that `simulate` takes.

    `scratch` has two rows of floats for each. They take a ray's origin and direction, and its
    distance comes back in the first place. They also receive the two Jacobians.
    """
    compiled = _dispatcher.overloads[_ARGUMENTS]
    links = np.zeros((len(scratch), GROUPS + 1), np.int64)
    links[:, _FIRST], links[:, _COUNT] = workspaces.ctypes.data, len(workspaces)
    links[:, _ROW] = range(len(links))
    links[:, _SCRATCH] = scratch.ctypes.data + links[:, _ROW] * scratch.strides[0]
    links[:, _MORE_SCRATCH] = links[:, _SCRATCH] + scratch.strides[1]
    links[:, _ENTRY] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return links


def unlink(links: Array) -> None:
    links[:, _FIRST] = 0


def simulate(link: Array, task: int, number: int) -> None:
    """Do one task in MuJoCo for an instance. `number` is a count of steps, or an object's id."""
    _dispatcher(link, task, number)


type_callable(simulate)(lambda context: lambda link, task, number: types.none(*_ARGUMENTS))


@lower_builtin(simulate, *_ARGUMENTS)
def _call_by_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the call of `simulate` through its address.

    Called by its name, all of it would be optimised again for each function of a kernel.
    """
    link = context.make_array(_ARGUMENTS[0])(context, builder, values[0]).data
    kind = context.call_conv.get_function_type(types.none, _ARGUMENTS)
    entry = builder.load(builder.gep(link, [_INTEGER(_ENTRY)]))
    callee = builder.inttoptr(entry, kind.as_pointer())
    status, _ = context.call_conv.call_function(builder, callee, types.none, _ARGUMENTS, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return context.get_dummy_value()
