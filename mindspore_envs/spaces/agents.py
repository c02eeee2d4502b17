"""The agents of an instance, and the one layout of what they observe."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.field import Field, GymSpace, Shape
from mindspore_envs.spaces.layout import Layout, space_of, unbounded

# The parts of an observation that has agents. All but the state begin with the agent axis.
OWN, ALIVE, ACTION_MASK, STATE = "observation", "alive", "action_mask", "state"
# In a game in turns no part has an agent axis, and this one says whose move it is.
PLAYER = "player"
AGENT_INFO = ("agent_terminated", "agent_truncated")


@dataclasses.dataclass(frozen=True)
class Team:
    """The agents of an instance, and how they act. A single agent is a team with no names."""

    agents: tuple[Any, ...] = ()
    # An action that the observation's mask forbids is the caller's mistake.
    obeys_mask: bool = False
    # Keys of the simulator's info that are true or false of the whole team.
    flags: tuple[str, ...] = ()
    # One agent moves at a time. Only the reward then has an agent axis.
    turn_based: bool = False

    @property
    def axis(self) -> Shape:
        """The agent axis of observations and actions, if they have one."""
        return (len(self.agents),) if self.agents and not self.turn_based else ()

    @property
    def info(self) -> dict[str, GymSpace]:
        each = dict.fromkeys(AGENT_INFO if self.axis else (), self.axis)
        shapes = each | dict.fromkeys(self.flags, ())
        return {key: unbounded(bool, shape) for key, shape in shapes.items()}

    def endings(self, terminated: Array, truncated: Array) -> dict[str, Array]:
        """Return the info that says which agents left in a step."""
        return dict(zip(AGENT_INFO, (terminated, truncated), strict=True))

    def observation_space(
        self, own: GymSpace, mask_width: int | None, state: GymSpace | None
    ) -> GymSpace:
        """Return the whole observation's space. `own` is the agents' part, with their axis."""
        mask = None if mask_width is None else unbounded(bool, (*self.axis, mask_width))
        acting: Any = unbounded(bool, self.axis) if self.axis else None
        if self.turn_based:
            acting = spaces.Discrete(len(self.agents))
        return space_of(self.observation(own, acting, mask, state))

    def observation(self, own: Nest, acting: Any, mask: Any, state: Nest) -> dict[str, Nest]:
        """Assemble the observation's dict, leaving out any part that is `None`.

        `acting` says which agents are alive, or whose turn it is.
        """
        who = {ACTION_MASK: mask, PLAYER: acting}
        parts = {OWN: own, **(who if self.turn_based else {ALIVE: acting, ACTION_MASK: mask})}
        return {key: part for key, part in (parts | {STATE: state}).items() if part is not None}

    def check_layouts(self, observation: Layout, action: Layout) -> None:
        """Raise `ValueError` if a wrapper has broken the layout that the agents need."""
        parts = observation.nest if isinstance(observation.nest, dict) else {}
        shapes = {key: getattr(part, "shape", None) for key, part in parts.items()}
        if self.axis and shapes.get(ALIVE) != self.axis:
            raise ValueError(
                "With several agents, a wrapper must keep the observation a Dict whose parts begin "
                f"with the agent axis, alive among them; got {observation.space}."
            )
        if self.turn_based and (
            shapes.get(PLAYER) != ()
            or (self.obeys_mask and shapes.get(ACTION_MASK) != (action.fields[0].width,))
        ):
            raise ValueError(
                "In a game in turns, a wrapper must keep the observation a Dict, with its player "
                f"and a flag of action_mask for each action; got {observation.space}."
            )

    def check_available(self, action: Array, first: Any, observation: Nest, env_ids: Array) -> None:
        """Refuse an action that its mask forbids. `first` is the value that a mask begins with."""
        mask = observation[ACTION_MASK]
        width = mask.shape[-1]
        indices = (action - first).ravel() + np.arange(0, mask.size, width)
        is_allowed = mask.ravel().take(indices)
        if self.axis:
            is_allowed = is_allowed | ~observation[ALIVE].ravel()
        if is_allowed.all():
            return
        index = int(is_allowed.argmin())
        row, agent = divmod(index, len(self.agents) if self.axis else 1)
        if self.turn_based:
            agent = observation[PLAYER][row]
        allowed = np.flatnonzero(mask.reshape(-1, width)[index]) + np.min(first)
        raise self._unavailable(f"action {action.flat[index]}", agent, env_ids[row], allowed)

    def check_part(self, field: Field, action: Array, mask: Array, env_ids: Array | None) -> None:
        """Refuse one part of a nested action that its mask forbids. Each element has its own flags.

        An instance that checks its own action does not know its id, and gives `None` as `env_ids`.
        """
        assert field.categories is not None
        flags, starts = mask.reshape(len(mask), -1), field.categories.cumsum() - field.categories
        chosen = action.reshape(len(mask), -1)
        is_allowed = np.take_along_axis(flags, chosen.astype(int) - field.low.ravel() + starts, 1)
        if is_allowed.all():
            return
        row, element = np.argwhere(~is_allowed)[0]
        own = flags[row, starts[element] :][: field.categories[element]]
        allowed = np.flatnonzero(own) + field.low.flat[element]
        agent = element * len(self.agents) // len(starts)
        env_id = None if env_ids is None else env_ids[row]
        raise self._unavailable(f"{field.name} {chosen[row, element]}", agent, env_id, allowed)

    def _unavailable(self, action: str, agent: int, env_id: Any, allowed: Array) -> ValueError:
        who = f"to {self.agents[agent]} " if self.agents else ""
        where = "this instance" if env_id is None else f"instance {env_id}"
        listed = np.array2string(
            allowed, 10_000, separator=", ", threshold=40, formatter={"int": str}
        )
        return ValueError(
            f"{action} is not available {who}in {where}, which may take {listed}. Choose within "
            f'observation["{ACTION_MASK}"].'
        )


def leaving(info: Mapping[str, Nest]) -> Array:
    """Return which agents left in the step that gave this info."""
    return np.logical_or.reduce([info[key] for key in AGENT_INFO if key in info])
