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
    """A `CompiledEnv` that may declare agents, turns, action masks and several rewards.

    With `agents`, the spaces are one agent's, `observe(state, agent)` takes an agent's index, and
    `step` returns a reward for each agent. All act at once, as `action[agent]`, unless the game
    defines `player`. These methods are optional:

    - `player(state)` returns the index of the agent to move, and makes it a game in turns.
    - `action_mask(state, agent)`, or `action_mask(state)` without agents, returns a flag for each
      value of a Discrete action. An action that it forbids is refused before `step` sees it.
    - `alive(state, agent)` says whether an agent of a team still acts. The episode ends when none
      does.
    - `global_state(state)` returns a value of `state_space`, which is shown as
      `observation["state"]`.

    With agents or a mask, the observation is a dict that has the result of `observe` under
    `"observation"`, beside the bool `"action_mask"` and a team's bool `"alive"` or the int32
    `"player"`. The constructor is that of `CompiledEnv`.

    Attributes:
        agents: A tuple of the agents' names. It is empty for a single agent.
        state_space: The Gymnasium space of `global_state`, if the game defines that.
        reward_space: For a single agent, an optional Box. `step` then returns a reward of that
            shape.

    Raises:
        TypeError: From `make`, if the declarations contradict each other, or a method has other
            arguments than these.

    Example:
        >>> class NimState(EnvState):
        ...     sticks: int = 3
        ...     mover: int
        >>> class Nim(CompiledGame[EnvConfig, NimState]):
        ...     agents = ("first", "second")
        ...     observation_space = spaces.Discrete(4)
        ...     action_space = spaces.Discrete(2, start=1)
        ...
        ...     def reset(self, state, rng):
        ...         pass
        ...
        ...     def player(self, state):
        ...         return state.mover
        ...
        ...     def action_mask(self, state, agent):
        ...         return state.sticks >= 1, state.sticks >= 2
        ...
        ...     def step(self, state, action, rng):
        ...         state.sticks -= action
        ...         prize = (state.sticks == 0) * (1 - 2 * state.mover)
        ...         state.mover = 1 - state.mover
        ...         return (prize, -prize), state.sticks == 0
        ...
        ...     def observe(self, state, agent):
        ...         return state.sticks
        >>> game = make(Nim(jit=False))
        >>> _ = game.reset()
        >>> game.step(2)[0]["action_mask"].tolist()
        [True, False]
        >>> game.step(1)[1].tolist()
        [-1.0, 1.0]
    """

    agents: tuple[Any, ...] = ()


class Declaration:
    """The agents, optional methods and spaces that a compiled environment declares, checked."""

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
    """Refuse optional methods and spaces that the kernel would ignore, or could not call."""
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
