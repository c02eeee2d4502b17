"""All that it takes to run a policy beside some instances, with no MindSpore."""

import dataclasses
from collections.abc import Callable
from typing import Any

from mindspore_envs.batch.moves import Transition
from mindspore_envs.batch.rollouts import RolloutRunner, Steppable
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, Nest, blank, map_leaves
from mindspore_envs.policy.executor import Executor, InPython
from mindspore_envs.policy.loop import RolloutLoop
from mindspore_envs.policy.machine.c_api import c_api
from mindspore_envs.policy.step import ExportedStep


@dataclasses.dataclass
class PolicyPlan:
    """The `RolloutPlan` of an exported policy, which is what a worker is sent.

    Attributes:
        weights: Blanks for the weights of the step, and then for those of its scoring.
        row: Blanks for what is recorded of one instance's step, as `record_of` takes them.
    """

    step: ExportedStep
    weights: list[Array]
    row: dict[str, Nest]
    num_steps: int

    @property
    def rows(self) -> int:
        return self.step.model.rows

    def form(self) -> TrajectoryBuffer:
        ports = self.step.model.ports
        start = [ports[name].row for name in self.step.start]
        end = [ports[name].row for name, _ in self.step.state]
        return TrajectoryBuffer(self.weights, start, end, record_of(self.row, self.num_steps))

    def bind(
        self,
        instances: Steppable,
        buffer: TrajectoryBuffer,
        first_id: int,
        cores: int,
        heartbeat: Callable[[], bool],
        kernel: Any = None,
    ) -> RolloutRunner:
        return RolloutLoop(
            self.step, instances, buffer, first_id, cores, _executor(kernel, heartbeat)
        )


def _executor(kernel: Any, heartbeat: Callable[[], bool]) -> Executor:
    if kernel is None or (api := c_api()) is None:
        return InPython(heartbeat)
    from mindspore_envs.policy.machine.loop import InMachineCode  # It imports numba.

    return InMachineCode(api, kernel, heartbeat)


def record_of(row: dict[str, Nest], num_steps: int) -> dict[str, Nest]:
    """Return blanks for one instance's whole rollout, from `row`, which has those of one step.

    The observations have one more step than the rest.
    """
    results: Transition = row["results"]
    record = over_time(row, num_steps)
    observations = over_time(results.observation, num_steps + 1)
    return record | {"results": record["results"]._replace(observation=observations)}


def over_time(step: Nest, length: int) -> Nest:
    """Return blanks like those of `step`, with a time axis before their own."""
    return map_leaves(lambda array: blank((length, *array.shape), array.dtype), step)
