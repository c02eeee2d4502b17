"""Carrying out a rollout's instructions with no Python in a step."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

import numpy as np

from mindspore_envs.compiled.kernel_calls import KernelCall
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.instructions import Instruction, Run, Step
from mindspore_envs.policy.machine import operations
from mindspore_envs.policy.machine.c_api import Api, Session
from mindspore_envs.policy.machine.encoding import Encoder

# The loop comes back to Python about this often, for Ctrl-C and for a request to stop.
_TURN_SECONDS = 0.02
# A turn is at most this many times as long as the last, since one quick turn may mislead.
_GROWTH = 8


class InMachineCode:
    """The `Executor` whose loop is machine code, which does not hold the GIL."""

    def __init__(self, api: Api, kernel: KernelCall, heartbeat: Callable[[], bool]) -> None:
        self._api, self._kernel, self._heartbeat = api, kernel, heartbeat
        self._encoder, self._cursor = Encoder(kernel), np.zeros(2, np.int64)
        self._turn, self._step_seconds = 1, 0.0

    def open(
        self, file: bytes, threads: int, arrays: Mapping[str, Array], constants: Sequence[str]
    ) -> Callable[[], None]:
        return Session(self._api, file, threads, arrays, constants)

    def load(self, program: list[Instruction]) -> None:
        self._program, rows = program, list(map(self._encoder.rows_of, program))
        self._table = np.array([*itertools.chain(*rows)], np.int64)
        # For each row its instruction, and for each instruction its first row.
        self._owners = [at for at, own in enumerate(rows) for _ in own]
        self._starts = [0, *itertools.accumulate(map(len, rows))]
        kinds: list[type] = list(map(type, program))
        self._run_at, self._step_row = kinds.index(Run), self._starts[kinds.index(Step)]
        # Take no step, only to compile the loop.
        operations.advance(self._table, self._cursor, 0, 0, self._kernel.arguments)

    def follow_network(self) -> None:
        rows = slice(*self._starts[self._run_at : self._run_at + 2])
        self._table[rows] = self._encoder.rows_of(self._program[self._run_at])

    def advance(self, times: range) -> bool:
        for_python = operations.HAND_OVER
        self._cursor[0] = time = times.start
        self._cursor[1] = 0
        while time < times.stop:
            if not self._heartbeat():
                return False
            wants_threads = self._kernel.wants_threads(self._step_seconds)
            self._table[self._step_row, 0] = for_python if wants_threads else operations.STEP
            steps, started = min(self._turn, times.stop - time), perf_counter()
            time += steps
            self._take_turn(times.start, time)
            self._step_seconds = max(perf_counter() - started, 1e-9) / steps
            self._turn = min(_GROWTH * self._turn, 1 + int(_TURN_SECONDS / self._step_seconds))
        return True

    def _take_turn(self, first: int, stop: int) -> None:
        table, cursor, kernel = self._table, self._cursor, self._kernel
        while True:
            try:
                if operations.advance(table, cursor, first, stop, kernel.arguments):
                    return
            except Exception as error:
                # A signal's handler may raise here too, but never with the loop at the kernel.
                if table[cursor[1], 0] != operations.STEP:
                    raise
                raise kernel.failure(error, kernel.tasks[0]) from None
            time, row = cursor.tolist()
            at = self._owners[row]
            self._program[at](time, time - first)
            cursor[1] = self._starts[at + 1]
