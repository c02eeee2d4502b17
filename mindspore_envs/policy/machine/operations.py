"""The one loop of machine code that serves every rollout, by going through a table of operations.

A row of the table is an operation, the steps at which it begins and ceases to apply, and its
operands, which are mostly addresses. The loop refuses nothing itself. It stops at a row that it
cannot vouch for, and Python then carries out the instruction that the row came from.
"""

from typing import Any

import numba
import numpy as np

from mindspore_envs.compiled.compiler.intrinsics import call_at
from mindspore_envs.compiled.kernel_calls import call_kernel
from mindspore_envs.core.disk_cache import cached
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.machine.memory import clear_bytes, copy_bytes, read, write
from mindspore_envs.policy.soundness import FORBIDDEN

HAND_OVER, COPY, CONVERT, CLEAR, RUN, STEP, IS_OPEN, IS_WITHIN, IS_ALLOWED = range(9)
OPERANDS = 10
# The loop names a dtype by its index here. It converts only to the first four.
KINDS = [np.dtype(kind) for kind in ("f4", "f8", "i4", "i8", "i1", "u1", "?")]
WRITABLE_KINDS = KINDS[:4]
_helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


@_helper
def _number(kind: int, address: int, index: int) -> Any:
    if kind == 0:
        return np.float64(read(np.float32, address, index))
    if kind == 1:
        return read(np.float64, address, index)
    if kind == 2:
        return np.float64(read(np.int32, address, index))
    if kind == 3:
        return np.float64(read(np.int64, address, index))
    if kind == 4:
        return np.float64(read(np.int8, address, index))
    return np.float64(read(np.uint8, address, index))


@_helper
def _convert(target: int, target_kind: int, source: int, source_kind: int, size: int) -> None:
    for index in range(size):
        value = _number(source_kind, source, index)
        if target_kind == 0:
            write(np.float32, target, index, value)
        elif target_kind == 1:
            write(np.float64, target, index, value)
        elif target_kind == 2:
            write(np.int32, target, index, value)
        else:
            write(np.int64, target, index, value)


@_helper
def _is_open(logits: int, size: int, mask: int, lengths: int, groups: int) -> bool:
    """Return whether an action can be drawn from these logits.

    It can if all are finite, or if each group has a usable one and none is NaN or plus infinity.
    """
    are_finite = True
    for index in range(size):
        are_finite &= abs(read(np.float32, logits, index)) < np.float32(np.inf)
    if are_finite or not groups:
        return are_finite
    start, group = 0, 0
    while start < size:
        stop, has_one = start + read(np.int64, lengths, group), False
        for index in range(start, stop):
            logit = read(np.float32, logits, index)
            if not logit < np.inf:
                return False
            has_one |= logit > FORBIDDEN / 4 and (not mask or read(np.uint8, mask, index) != 0)
        if not has_one:
            return False
        start, group = stop, (group + 1) % groups
    return True


@_helper
def _is_within(values: int, kind: int, rows: int, elements: int, low: int, high: int) -> bool:
    is_within = True
    for element in range(elements):
        least, most = read(np.float64, low, element), read(np.float64, high, element)
        for row in range(rows):
            is_within &= least <= _number(kind, values, row * elements + element) <= most
    return is_within


@_helper
def _is_allowed(
    values: int, kind: int, rows: int, elements: int, mask: int, width: int, zeros: int, alive: int
) -> bool:
    """Return whether the mask allows each value.

    `zeros` has, for each element, the index in a row of the mask of the flag for the value 0.
    """
    for row in range(rows):
        for element in range(elements):
            index = row * elements + element
            if alive and not read(np.uint8, alive, index):
                continue
            flag = read(np.int64, zeros, element) + np.int64(_number(kind, values, index))
            if not (0 <= flag < width and read(np.uint8, mask, row * width + flag)):
                return False
    return True


@cached
@numba.njit(nogil=True, no_cfunc_wrapper=True)
def advance(table: Array, cursor: Array, first: int, stop: int, kernel: Any) -> bool:
    """Run the table from `cursor`, a step and a row, and return whether step `stop` was reached.

    `cursor` is updated as the loop runs. `first` is the block's first step, and `kernel` holds the
    `arguments` of a `KernelCall`.
    """
    while cursor[0] < stop:
        time = cursor[0]
        for at in range(cursor[1], len(table)):
            cursor[1] = at
            operation, is_settled = table[at, 0], True
            if not table[at, 1] <= time < table[at, 2]:
                continue
            a, b, c, d = table[at, 3], table[at, 4], table[at, 5], table[at, 6]
            e, f, g, h = table[at, 7], table[at, 8], table[at, 9], table[at, 10]
            if operation == COPY:
                index = time - first * f
                copy_bytes(a + b * index, c + d * index, e)
            elif operation == CONVERT:
                _convert(a, b, c, d, e)
            elif operation == CLEAR:
                for row in range(d):
                    if read(np.uint8, c, row):
                        clear_bytes(a + b * row, b)
            elif operation == RUN:
                status = call_at(table[at, 11], (a, b, c, d, e, f, g, h))
                if status:
                    call_at(table[at, 12], (status,))
                    is_settled = False
            elif operation == STEP:
                kernel[4][0] = c
                call_kernel(a, b, kernel)
            elif operation == IS_OPEN:
                is_settled = _is_open(a, b, c, d, e)
            elif operation == IS_WITHIN:
                is_settled = _is_within(a, b, c, d, e, f)
            elif operation == IS_ALLOWED:
                is_settled = _is_allowed(a, b, c, d, e, f, g, h)
            else:
                is_settled = False
            if not is_settled:
                return False
        cursor[0], cursor[1] = time + 1, 0
    return True
