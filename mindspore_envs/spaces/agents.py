"""The agents of an instance, and the one layout of what they observe."""

import dataclasses
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import Layout, space_of, unbounded

# The parts of an observation that has agents. All but the state begin with the agent axis.
OWN, ALIVE, ACTION_MASK, STATE = "observation", "alive", "action_mask", "state"
AGENT_INFO = ("agent_terminated", "agent_truncated")


@dataclasses.dataclass(frozen=True)
class Team:
    """Part of a `Spec`. An environment with a single agent has a team with no names."""

    agents: tuple[Any, ...] = ()
    # An action that the observation's mask forbids is the caller's mistake.
    obeys_mask: bool = False
    # Keys of the simulator's info that are true or false of the whole team.
    flags: tuple[str, ...] = ()

    @property
    def info(self) -> dict[str, GymSpace]:
        each = dict.fromkeys(AGENT_INFO if self.agents else (), (len(self.agents),))
        shapes = each | dict.fromkeys(self.flags, ())
        return {key: unbounded(bool, shape) for key, shape in shapes.items()}

    def endings(self, terminated: Array, truncated: Array) -> dict[str, Array]:
        """The info that says which agents left in a step."""
        return dict(zip(AGENT_INFO, (terminated, truncated), strict=True))

    def observation_space(
        self, own: GymSpace, mask_width: int | None, state: GymSpace | None
    ) -> GymSpace:
        """`own` has the agent axis already."""
        count = len(self.agents)
        mask = None if mask_width is None else unbounded(bool, (count, mask_width))
        return space_of(self.observation(own, unbounded(bool, (count,)), mask, state))

    def observation(self, own: Nest, alive: Any, mask: Any, state: Nest) -> dict[str, Nest]:
        """A part that is `None` is left out."""
        parts = {OWN: own, ALIVE: alive, ACTION_MASK: mask, STATE: state}
        return {key: part for key, part in parts.items() if part is not None}

    def check_observation(self, layout: Layout) -> None:
        alive = layout.nest.get(ALIVE) if isinstance(layout.nest, dict) else None
        if self.agents and getattr(alive, "shape", None) != (len(self.agents),):
            raise ValueError(
                "With several agents, a wrapper must keep the observation a Dict whose parts begin "
                f"with the agent axis, alive among them; got {layout.space}."
            )

    def check_available(self, action: Array, observation: Nest, env_ids: Array) -> None:
        """Refuse a living agent's action that its mask forbids. Each has a row an instance."""
        mask = observation[ACTION_MASK]
        chosen = np.take_along_axis(mask, action[..., None].astype(int), -1)
        for row, agent in np.argwhere(observation[ALIVE] & ~chosen[..., 0]):
            raise ValueError(
                f"action {action[row, agent]} is not available to {self.agents[agent]} in "
                f"instance {env_ids[row]}, which may take "
                f"{np.flatnonzero(mask[row, agent]).tolist()}. Choose within "
                f'observation["{ACTION_MASK}"].'
            )


def leaving(info: dict[str, Nest]) -> Array:
    """Which agents left in this step."""
    return np.logical_or.reduce([info[key] for key in AGENT_INFO if key in info])
