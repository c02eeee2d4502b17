"""The instructions that make up one step of a rollout, and what each does in Python.

Each is called with the step's number in the rollout, and its number in the present block of steps.
"""

import dataclasses
import operator
from typing import Protocol

import numpy as np

from mindspore_envs.batch.rollouts import Steppable
from mindspore_envs.core.nests import Array, map_leaves
from mindspore_envs.policy.network import Network
from mindspore_envs.policy.soundness import check_output
from mindspore_envs.spaces.field import Field

# Each pair is a target array and its source.
Pairs = list[tuple[Array, Array]]


class Instruction(Protocol):
    def __call__(self, time: int, in_block: int) -> None: ...


@dataclasses.dataclass
class Copy:
    """Copy arrays, from the step `since` on."""

    pairs: Pairs
    since: int = 0

    def __call__(self, time: int, in_block: int) -> None:
        if time >= self.since:
            for target, source in self.pairs:
                target[...] = source


@dataclasses.dataclass
class Feed:
    """Copy this step's values out of arrays that hold a block of steps."""

    pairs: Pairs

    def __call__(self, time: int, in_block: int) -> None:
        for target, source in self.pairs:
            target[...] = source[in_block]


@dataclasses.dataclass
class Record:
    """Copy this step's values into arrays that hold the whole rollout, or else one block."""

    pairs: Pairs
    by_block: bool = False

    def __call__(self, time: int, in_block: int) -> None:
        index = in_block if self.by_block else time
        for target, source in self.pairs:
            target[index] = source


@dataclasses.dataclass
class Clear:
    """Fill the rows of the instances whose episodes have ended with zeros."""

    array: Array
    done: Array

    def __call__(self, time: int, in_block: int) -> None:
        self.array[self.done] = 0


@dataclasses.dataclass
class Run:
    """Run the export: its first file at the first step, and its last at the others."""

    network: Network

    def __call__(self, time: int, in_block: int) -> None:
        self.network.runs[-1 if time else 0]()


@dataclasses.dataclass
class CheckOutput:
    """Raise unless an action can be drawn from what a head was given."""

    field: Field
    output: Array
    mask: Array | None

    def __call__(self, time: int, in_block: int) -> None:
        check_output(self.field, self.output, self.mask)


@dataclasses.dataclass
class CheckAction:
    """Raise unless the instances, whose ids are `rows`, may take the action that is `given`."""

    instances: Steppable
    given: list[Array]
    rows: range

    def __call__(self, time: int, in_block: int) -> None:
        spec = self.instances.spec
        spec.action.check_action(spec.action.join(self.given), (len(self.rows),))
        if spec.team.obeys_mask:
            seen = self.given, self.instances.table.results.observation, np.array(self.rows)
            spec.check_available(*map_leaves(operator.itemgetter(self.instances.moving), seen))


@dataclasses.dataclass
class Step:
    """Move the instances by the actions in their table."""

    instances: Steppable
    with_info: bool

    def __call__(self, time: int, in_block: int) -> None:
        if self.with_info:
            self.instances.step(None)
        else:
            self.instances.step_without_info(None)
