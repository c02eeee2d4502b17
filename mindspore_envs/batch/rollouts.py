"""What an engine needs to know of a policy that runs beside its instances."""

from collections.abc import Callable
from typing import Any, Protocol

from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import Table
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array


class Steppable(Protocol):
    """Some instances that a policy can move: an engine, or a worker's share of one.

    Attributes:
        moving: An index of the rows that the next step moves. The others were lost with a worker:
            their actions are ignored, and the table does not hold what the policy saw of them.
    """

    spec: Spec
    table: Table
    moving: Any

    def step(self, ids: Array | None) -> None: ...

    def step_without_info(self, ids: Array | None) -> None: ...


class RolloutRunner(Protocol):
    """A `RolloutPlan` that is bound to its instances. It lasts as long as someone holds it."""

    buffer: TrajectoryBuffer

    def roll_out(self, request: Any) -> None:
        """Run one rollout from the buffer's inputs, and write the buffer's outputs.

        `request` holds whatever else the plan needs for this rollout, and must pickle.
        """


class RolloutPlan(Protocol):
    """A policy, and what to record of it. It pickles, and needs no MindSpore."""

    num_steps: int

    @property
    def rows(self) -> int:
        """The most instances that one copy of the policy can serve."""

    def form(self) -> TrajectoryBuffer:
        """Return a buffer of blanks with the shapes that one instance needs."""

    def bind(
        self,
        instances: Steppable,
        buffer: TrajectoryBuffer,
        first_id: int,
        cores: int,
        heartbeat: Callable[[], bool],
        kernel: Any = None,
    ) -> RolloutRunner:
        """Return a runner for `instances`, which are those of the batch from `first_id` on.

        `heartbeat` is called before each step, and stops the rollout by returning false. With
        `kernel`, the `KernelCall` that steps these instances, it may be called only some fifty
        times a second.
        """
