"""What PettingZoo's two APIs have in common: a space for each agent, masks, and resets."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.gym_spaces import converted
from mindspore_envs.adapters.pettingzoo_rewards import RewardRows
from mindspore_envs.adapters.resets import Resetter, seed_method
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.agent_axis import AgentStack, masks_of
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import parts_of, space_of

# Where PettingZoo puts an agent's legal actions, in its observation or its info.
_THEIR_MASK = "action_mask"


class PettingZooAgents:
    """The agents of a PettingZoo game, with their stacked spaces and their masks.

    An adapter holds this as an object. As its own attributes, these would hide the game's from
    `get_attr`.
    """

    def __init__(self, source: Any) -> None:
        if not len(getattr(source, "possible_agents", ())):
            raise TypeError(
                f"{type(source).__name__} has PettingZoo's methods but no possible_agents, and a "
                "tensor needs a fixed row for each agent. When it is built, set possible_agents to "
                "every agent that may ever appear."
            )
        self._source = source
        self.rows = {name: row for row, name in enumerate(source.possible_agents)}
        self._own_spaces = own = _spaces_of(source, "observation_space")
        self.observations = AgentStack([_without_mask(each, each) for each in own], "observation")
        self.actions = AgentStack(_spaces_of(source, "action_space"), "action")
        self.legal, self.idle = masks_of(self.actions.whole.nest)
        self._has_state = hasattr(source, "state_space")
        self._reset = Resetter(source)
        self.rewards = RewardRows(source)

    def observation_space(self, team: Team, own: GymSpace) -> GymSpace:
        return team.observation_space(
            own,
            None if self.legal is None else self.legal.shape[1],
            converted(self._source.state_space) if self._has_state else None,
        )

    def start(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        # Early versions, and SMAC's own wrapper, heed only this method. Later ones refuse it.
        if seed is not None and (method := seed_method(self._source)):
            with contextlib.suppress(NotImplementedError):
                method(seed)
        wants_options = options or "options" in self._reset.own_keywords
        return self._reset.seeded(seed, **{"options": options} if wants_options else {})

    def flags(self, values: Mapping[Any, Any]) -> Array:
        return np.array([values.get(name, False) for name in self.rows], bool)

    def stacked(self, seen: Mapping[int, Any]) -> Nest:
        """Stack the observations of the agents in these rows, without their masks."""
        return self.observations.join(
            {row: _without_mask(self._own_spaces[row], value) for row, value in seen.items()}
        )

    def mask_of(self, row: int, observation: Any, info: Any) -> Array:
        """Return the action mask of an agent that is about to move."""
        mask = self.legal[row].copy()
        holder = observation if _has_mask(self._own_spaces[row]) else info
        if holder and _THEIR_MASK in holder and np.any(own := _flat(holder[_THEIR_MASK])):
            mask[self.legal[row]] = own
        return mask

    def global_state(self) -> Nest:
        return self._source.state() if self._has_state else None


def ending(terminated: Array, truncated: Array, is_over: bool) -> tuple[bool, bool]:
    """Return the episode's `terminated` and `truncated`, given each agent's."""
    # A value goes on past the end if any agent was cut short while it could still act.
    is_cut = bool((truncated & ~terminated).any())
    return is_over and not is_cut, is_over and bool(truncated.any())


def _flat(mask: Any) -> Array:
    return mask.ravel() if isinstance(mask, np.ndarray) else np.hstack(mask)


def _spaces_of(source: Any, kind: str) -> list[GymSpace]:
    method = getattr(source, kind, None)
    of_agent = method if callable(method) else getattr(source, f"{kind}s").get
    return [converted(of_agent(name)) for name in source.possible_agents]


def _has_mask(space: GymSpace) -> bool:
    return isinstance(space, spaces.Dict) and _THEIR_MASK in space.spaces


def _without_mask(space: GymSpace, value: Any) -> Any:
    """Return an agent's observation, or its space, with the mask taken out."""
    if not _has_mask(space):
        return value
    rest = {key: value[key] for key in parts_of(space) or () if key != _THEIR_MASK}
    if list(rest) == ["observation"]:
        return rest["observation"]
    return space_of(rest) if value is space else rest
