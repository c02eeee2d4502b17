"""All that it takes to run an actor beside some instances, with no MindSpore."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from mindspore_envs.batch.host import Transition
from mindspore_envs.batch.rollouts import RolloutRunner, Steps
from mindspore_envs.batch.trajectory_buffer import TrajectoryBuffer
from mindspore_envs.core.nests import Array, Nest, blank, map_leaves
from mindspore_envs.policy.loop import Policy, RolloutLoop
from mindspore_envs.transforms.base import Transform


@dataclasses.dataclass
class PolicyPlan:
    """A `RolloutPlan`. `results` is one instance's step as blanks, with the info to record."""

    policy: Policy
    transforms: Sequence[Transform]
    num_steps: int
    results: Transition

    def form(self) -> TrajectoryBuffer:
        policy, outputs = self.policy, self.policy.model.outputs
        fields = [(part.field, part.choice_dtype) for part in policy.distributions]
        step = {
            "results": self.results,
            "action": [blank(policy.agents + field.shape, field.dtype) for field, _ in fields],
            "choice": [blank(policy.agents + field.shape, dtype) for field, dtype in fields],
            "log_prob": blank(policy.agents, np.float32),
            "extras": map_leaves(outputs.__getitem__, policy.extras),
        }
        record = _over_time(step, self.num_steps)
        observations = _over_time(self.results.observation, self.num_steps + 1)
        record["results"] = record["results"]._replace(observation=observations)
        weights = [blank(shape, dtype) for shape, dtype in policy.weights]
        return TrajectoryBuffer(
            weights, policy.model.inputs, [outputs[at] for at in policy.state], record
        )

    def bind(
        self,
        steps: Steps,
        buffer: TrajectoryBuffer,
        first_id: int,
        cores: int,
        heartbeat: Callable[[], bool],
    ) -> RolloutRunner:
        return RolloutLoop(self.policy, self.transforms, steps, buffer, first_id, cores, heartbeat)


def _over_time(step: Nest, length: int) -> Nest:
    def stretched(array: Array) -> Array:
        return blank((length, *array.shape), array.dtype)

    return map_leaves(stretched, step)
