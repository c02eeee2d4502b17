"""What one instance takes and gives."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.field import GymSpace, Shape
from mindspore_envs.spaces.layout import Layout, unbounded


@dataclasses.dataclass
class Spec:
    """The one declaration of an environment's spaces, agents and reward axes.

    Every table, total and cell is shaped from it.
    """

    observation_space: GymSpace
    action_space: GymSpace
    reward_shape: Shape = ()
    declared: Mapping[str, GymSpace] = dataclasses.field(default_factory=dict)
    narrow: bool = True
    team: Team = dataclasses.field(default_factory=Team)

    def __post_init__(self) -> None:
        self.observation = Layout(self.observation_space, "observation", self.narrow)
        self.action = Layout(self.action_space, "action", self.narrow)
        self.reward = Layout(unbounded(np.float32, self.reward_shape), "reward")
        self.team.check_layouts(self.observation, self.action)
        self.declared_layouts = {
            key: Layout(space, f"info[{key!r}]", self.narrow)
            for key, space in self.declared.items()
        }

    def check_available(self, actions: list[Array], observation: Nest, env_ids: Array) -> None:
        """For a team that obeys its mask. Each argument has a row an instance."""
        self.team.check_available(actions[0], self.action.fields[0].low, observation, env_ids)

    def check_same(self, other: "Spec", env_id: int) -> None:
        for field in dataclasses.fields(self):
            first, this = getattr(self, field.name), getattr(other, field.name)
            if first != this:
                raise ValueError(
                    f"The instances of a batch must have the same {field.name}: instance {env_id} "
                    f"has {this}, an earlier one {first}. Wrap them to match, or make two batches."
                )
