"""Writing a step's instructions as rows of the table that the loop of machine code goes through."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mindspore_envs.compiled.kernel_calls import KernelCall
from mindspore_envs.core.nests import Array
from mindspore_envs.policy import instructions
from mindspore_envs.policy.machine import operations
from mindspore_envs.policy.machine.operations import KINDS, OPERANDS, WRITABLE_KINDS
from mindspore_envs.spaces.agents import ACTION_MASK, ALIVE
from mindspore_envs.spaces.field import Field

EncodedOperation = list[int]
_NEVER = 2**62


class _OnlyInPython(Exception):
    """The loop has no operation for arrays of this form."""


def _row(operation: int, *operands: int, since: int = 0, until: int = _NEVER) -> EncodedOperation:
    return [operation, since, until, *operands, *[0] * (OPERANDS - len(operands))]


def _require(condition: object) -> None:
    if not condition:
        raise _OnlyInPython


def _address(array: Array) -> int:
    _require(array.flags.c_contiguous)
    return array.ctypes.data


def _numbers(array: Array) -> tuple[int, int]:
    """Return an array's address, and the loop's name for its dtype."""
    _require(array.dtype in KINDS)
    return _address(array), KINDS.index(array.dtype)


def _flags(array: Array | None) -> int:
    _require(array is None or array.itemsize == 1)
    return 0 if array is None else _address(array)


def _copy(
    target: Array, source: Array, strides: tuple[int, int], by_block: bool
) -> EncodedOperation:
    """Encode a copy. `strides` are the bytes by which target and source move at each step."""
    _require(target.size == source.size and target.dtype == source.dtype)
    ends = _address(target), strides[0], _address(source), strides[1]
    return _row(operations.COPY, *ends, target.nbytes, by_block)


class Encoder:
    """Encodes instructions as rows of the table, and owns the constant arrays they point at."""

    def __init__(self, kernel: KernelCall) -> None:
        self._kernel = kernel
        self._constants: list[Array] = []

    def rows_of(self, instruction: instructions.Instruction) -> list[EncodedOperation]:
        try:
            return list(self._rows_of(instruction))
        except _OnlyInPython:
            return [_row(operations.HAND_OVER)]

    def _constant(self, values: Any, dtype: type) -> int:
        self._constants.append(np.array(values, dtype).ravel())
        return self._constants[-1].ctypes.data

    def _rows_of(self, instruction: instructions.Instruction) -> Iterator[EncodedOperation]:
        match instruction:
            case instructions.Copy(pairs, since):
                for target, source in pairs:
                    row = self._copy_or_conversion(target, source)
                    yield [row[0], since, *row[2:]]
            case instructions.Feed(pairs):
                for target, source in pairs:
                    yield _copy(target, source[0, ...], (0, source.strides[0]), True)
            case instructions.Record(pairs, by_block):
                for target, source in pairs:
                    yield _copy(target[0, ...], source, (target.strides[0], 0), by_block)
            case instructions.Clear(array, done):
                rows = _address(array), array.nbytes // len(array)
                yield _row(operations.CLEAR, *rows, _flags(done), len(done))
            case instructions.Run(network):
                yield self._run(network.runs[0], until=1)
                yield self._run(network.runs[-1], since=1)
            case instructions.Step(_, with_info):
                address, tasks = self._kernel.address, self._kernel.tasks
                yield _row(operations.STEP, address, tasks[with_info], self._kernel.first_chunk)
            case instructions.CheckOutput(field, output, mask):
                yield self._output_screen(field, output, mask)
            case instructions.CheckAction(instances, given, _):
                yield from map(self._range_screen, instances.spec.action.fields, given)
                if instances.spec.team.obeys_mask:
                    yield from self._mask_screens(
                        instances.spec, given, instances.table.results.observation
                    )
            case _:
                raise _OnlyInPython

    def _copy_or_conversion(self, target: Array, source: Array) -> EncodedOperation:
        if target.dtype == source.dtype:
            return _copy(target, source, (0, 0), False)
        _require(target.size == source.size and target.dtype in WRITABLE_KINDS)
        return _row(operations.CONVERT, *_numbers(target), *_numbers(source), target.size)

    def _run(self, session: Any, **times: int) -> EncodedOperation:
        functions = session.api.addresses["Run"], session.api.addresses["ReleaseStatus"]
        return _row(operations.RUN, *session.arguments, *functions, **times)

    def _within(self, values: Array, low: Any, high: Any) -> EncodedOperation:
        """Encode a check that the values lie from `low` to `high`.

        Each bound is one number, or has one for each element of an instance's row.
        """
        elements, bounds = np.size(low), [self._constant(x, np.float64) for x in (low, high)]
        shape = values.size // elements, elements
        return _row(operations.IS_WITHIN, *_numbers(values), *shape, *bounds)

    def _output_screen(self, field: Field, output: Array, mask: Array | None) -> EncodedOperation:
        if output.dtype != np.float32:
            most = np.finfo(np.float64).max
            return self._within(output, -most, most)
        values = _address(output), output.size
        is_by_value = output.shape[-1] == field.width and (mask is None or mask.size == output.size)
        if field.categories is None or not is_by_value:
            return _row(operations.IS_OPEN, *values)
        groups = self._constant(field.categories, np.int64), len(field.categories)
        return _row(operations.IS_OPEN, *values, _flags(mask), *groups)

    def _range_screen(self, field: Field, action: Array) -> EncodedOperation:
        if field.is_discrete:
            return self._within(action, field.low, field.high)
        if action.dtype == field.dtype:
            return self._within(action, -np.inf, np.inf)
        _require(field.dtype in WRITABLE_KINDS)
        limits_of: Any = np.finfo if field.dtype.kind == "f" else np.iinfo
        limits = limits_of(field.dtype)
        return self._within(action, limits.min, limits.max)

    def _mask_screens(self, spec: Any, given: list[Array], seen: Any) -> Iterator[EncodedOperation]:
        fields = spec.action.fields
        if spec.has_flat_mask:
            mask, alive = seen[ACTION_MASK], seen[ALIVE] if spec.team.axis else None
            _require(alive is None or alive.size == given[0].size)
            lengths = np.full(fields[0].low.size, mask.shape[-1])
            yield self._allowed(fields[0], given[0], mask, lengths, alive)
        for key, at in spec.masked_parts.items():
            field = fields[at]
            yield self._allowed(field, given[at], seen[ACTION_MASK][key], field.categories, None)

    def _allowed(
        self, field: Field, action: Array, mask: Array, lengths: Array, alive: Array | None
    ) -> EncodedOperation:
        """Encode a check that the mask allows each element of the action.

        `lengths` has the number of flags for each element of an instance's action.
        """
        rows, width = len(action), int(lengths.sum())
        _require(mask.size == rows * width)
        zeros = self._constant(lengths.cumsum() - lengths - field.low.ravel(), np.int64)
        values = *_numbers(action), rows, len(lengths)
        return _row(operations.IS_ALLOWED, *values, _flags(mask), width, zeros, _flags(alive))
