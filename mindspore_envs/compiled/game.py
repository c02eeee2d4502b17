"""Compiled environments with several agents, turns, masks or several rewards."""

import inspect
from typing import Any

from gymnasium import spaces

from mindspore_envs.compiled.env import CompiledEnv, Config, State
from mindspore_envs.compiled.mujoco_env import CompiledMujoco
from mindspore_envs.spaces.agent_axis import AgentStack, masks_of
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.field import GymSpace, Shape

HOOKS = ("alive", "action_mask", "global_state", "player")
_GAME_NAMES = ("agents", *HOOKS, "reward_space", "state_space")


class CompiledGame(CompiledEnv[Config, State]):
    """A `CompiledEnv` that may declare agents, turns, masks and several rewards.

    With `agents`, a tuple of names, the spaces are one agent's, `observe(state, agent)` takes an
    agent's index, and `step` returns a reward for each. All act at once, as `action[agent]`, unless
    `player(state)` says whose turn it is. These methods are optional:

    - `action_mask(state, agent)`, or `action_mask(state)` for one agent, has a flag for each value
      of a Discrete action. An action that it forbids is refused before `step` sees it.
    - `alive(state, agent)` says who still acts in a team. The episode ends when nobody does.
    - `global_state(state)` lies in `state_space`, and is shown as `observation["state"]`.

    One agent may have a `reward_space`, a Box, and then returns a reward of that shape.
    """

    agents: tuple[Any, ...] = ()


class Declaration:
    """What a compiled environment says of itself, checked."""

    def __init__(self, env: Any) -> None:
        self.hooks = hooks = {name for name in HOOKS if getattr(env, name, None) is not None}
        agents = _checked_agents(env)
        _check_hooks(env, hooks, bool(agents))
        self.team = team = Team(agents, "action_mask" in hooks, turn_based="player" in hooks)
        self.observation_space: GymSpace = env.observation_space
        self.action_space: GymSpace = env.action_space
        reward_space = getattr(env, "reward_space", None)
        self.reward_shape: Shape = (len(agents),) if agents else getattr(reward_space, "shape", ())
        state = env.state_space if "global_state" in hooks else None
        self.observes_dicts = _holds_dict(env.observation_space) or _holds_dict(state)
        # For one agent's discrete action: flags for all its values, and for only the first.
        self.legal = self.idle = None
        if not agents and not hooks:
            return
        actions = AgentStack([env.action_space] * max(len(agents), 1), "action")
        legal, idle = masks_of(actions.whole.nest)
        if legal is not None:
            self.legal, self.idle = legal[0], idle[0]
        own = env.observation_space
        if team.axis:
            self.action_space = actions.space
            own = AgentStack([own] * len(agents), "observation").space
        width = None if legal is None else legal.shape[1]
        self.observation_space = team.observation_space(own, width, state)


def _holds_dict(space: Any) -> bool:
    return isinstance(space, spaces.Dict) or (
        isinstance(space, spaces.Tuple) and any(map(_holds_dict, space))
    )


def _checked_agents(env: Any) -> tuple[Any, ...]:
    if not isinstance(env, CompiledGame):
        if found := [name for name in _GAME_NAMES if getattr(env, name, None) is not None]:
            raise TypeError(
                f"{type(env).__name__} has {found}, which only a CompiledGame may declare. "
                "Subclass CompiledGame, or use other names if these mean something else."
            )
        return ()
    if not isinstance(env.agents, (tuple, list)) or len(set(env.agents)) < len(env.agents):
        raise TypeError(
            f'{type(env).__name__}.agents must be a tuple of different names, such as ("a", "b"), '
            f"got {env.agents!r}."
        )
    return tuple(env.agents)


def _check_hooks(env: Any, hooks: set[str], has_agents: bool) -> None:
    """Nothing that is declared may go unread."""
    reward_space = getattr(env, "reward_space", None)
    faults = {
        f"has {sorted(hooks - {'action_mask'})} but no agents. Declare agents": (
            hooks - {"action_mask"} and not has_agents
        ),
        "has both player and alive. In turns, let player pass over those that are out": (
            {"player", "alive"} <= hooks
        ),
        "must have both global_state and state_space, or neither": (
            ("global_state" in hooks) != hasattr(env, "state_space")
        ),
        "has an action_mask, which needs a Discrete action_space": (
            "action_mask" in hooks and not isinstance(env.action_space, spaces.Discrete)
        ),
        "has agents, which get one reward each. Leave reward_space out": (
            has_agents and reward_space is not None
        ),
        "must have a Box as its reward_space": not isinstance(reward_space, spaces.Box | None),
    }
    for fault in [fault for fault, is_found in faults.items() if is_found]:
        raise TypeError(f"{type(env).__name__} {fault}.")
    for name in ("observe", *sorted(hooks)):
        is_per_agent = has_agents and name in ("observe", "alive", "action_mask")
        arguments = ("state", "agent") if is_per_agent else ("state",)
        if isinstance(env, CompiledMujoco):
            arguments = ("state", "physics")
        try:
            inspect.signature(getattr(env, name)).bind(*arguments)
        except TypeError:
            raise TypeError(
                f"{type(env).__name__}.{name} must be a method that takes ({', '.join(arguments)})."
            ) from None
