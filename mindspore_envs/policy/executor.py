"""The interface of what carries out a step's instructions, and its implementation in Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from mindspore_envs.core.nests import Array
from mindspore_envs.policy.instructions import Instruction
from mindspore_envs.policy.network import open_bound


class Executor(Protocol):
    """Carries out the instructions of a rollout's steps, in Python or in machine code."""

    def open(
        self, file: bytes, threads: int, arrays: Mapping[str, Array], constants: Sequence[str]
    ) -> Callable[[], None]:
        """Open an ONNX file so that this executor can run it. This is an `Opener`."""

    def load(self, program: list[Instruction]) -> None:
        """Take the instructions of one step."""

    def follow_network(self) -> None:
        """Take note that the network has opened its last file anew."""

    def advance(self, times: range) -> bool:
        """Take the steps of one block. Return false if the heartbeat stopped it early."""


class InPython:
    """The `Executor` that serves any instances. `heartbeat` stops it by returning false."""

    def __init__(self, heartbeat: Callable[[], bool]) -> None:
        self._heartbeat = heartbeat

    def open(
        self, file: bytes, threads: int, arrays: Mapping[str, Array], constants: Sequence[str]
    ) -> Callable[[], None]:
        return open_bound(file, threads, arrays, constants)

    def load(self, program: list[Instruction]) -> None:
        # Python calls a bound method faster than it calls the object.
        self._calls = [instruction.__call__ for instruction in program]

    def follow_network(self) -> None:
        pass

    def advance(self, times: range) -> bool:
        heartbeat, calls = self._heartbeat, self._calls
        for in_block, time in enumerate(times):
            if not heartbeat():
                return False
            for call in calls:
                call(time, in_block)
        return True
