"""A batch as one of XuanCe's vector environments. Importing this module imports that package.

A step that ends an episode returns the final observation, and the next episode's first is in the
info. XuanCe's agents read the `buf_` attributes, and write that first observation into them.
"""

import contextlib
import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from xuance.environment.vector_envs.vector_env import AlreadySteppingError, NotSteppingError, VecEnv

from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.views.arrays import ArrayEnv, Viewed, summed
from mindspore_envs.cells.views.trainers import as_action, instance_infos, row_of
from mindspore_envs.core.nests import Array, Nest, leaves, map_leaves, own_copy
from mindspore_envs.spaces.agent_axis import masks_of, one_agents
from mindspore_envs.spaces.agents import ACTION_MASK, ALIVE, OWN, STATE
from mindspore_envs.spaces.field import Field, GymSpace
from mindspore_envs.spaces.layout import Layout, space_of, unbounded

Infos = list[dict[str, Any]]
# Where Gymnasium, PettingZoo, SMAC and MiniGrid keep their time limits.
_LIMITS = ("_max_episode_steps", "max_cycles", "episode_limit", "max_steps")


def view_of(arrays: ArrayEnv) -> "_View":
    return TeamView(arrays) if arrays.env.agents else AgentView(arrays)


class _View(VecEnv):
    def __init__(self, arrays: ArrayEnv, observation_space: Any, action_space: Any) -> None:
        super().__init__(arrays.env.num_envs, observation_space, action_space)
        self._arrays, self._env = arrays, arrays.env
        self._action_layout = Layout(arrays.spaces[1], "action")
        self.max_episode_steps = _time_limit(arrays.env)
        self.waiting = False
        self.buf_info: Infos = [{} for _ in range(self.num_envs)]
        # XuanCe indexes its buffers by these. An info's lengths count a wrapper's repeats too.
        self._steps = np.zeros(self.num_envs, int)

    def step_async(self, actions: Any) -> None:
        if self.waiting:
            raise AlreadySteppingError
        self._actions, self.waiting = actions, True

    def _sent_actions(self) -> Any:
        if not self.waiting:
            raise NotSteppingError
        self.waiting = False
        return self._actions

    def _start(self) -> tuple[Nest, Infos]:
        observation = self._arrays.observed(self._env.reset())
        self._steps[:], self.waiting = 0, False
        return observation, [{"episode_step": 0} for _ in range(self.num_envs)]

    def _step(self, action: Any) -> tuple[Nest, Array, Array, Nest, Infos]:
        """Step, and start each instance's info. A reward is one number, or one for each agent."""
        observation, reward, done, info = self._arrays.step(as_action(self._action_layout, action))
        rank = 2 if reward.shape[1:2] == (len(self._env.agents),) else 1
        infos = instance_infos(info, reward if reward.ndim > rank else None, self.num_envs)
        self._steps += 1
        scores = summed(info["episode_return"], rank).tolist()
        for each, steps, score in zip(infos, self._steps.tolist(), scores, strict=True):
            each |= {"episode_step": steps, "episode_score": score}
        self._steps[done] = 0
        return self._arrays.observed(observation), summed(reward, rank), done, info, infos

    def render(self, mode: str | None = None) -> list[Any]:
        """Return a frame for each instance. As in XuanCe, `mode` is ignored."""
        return self._env.render()

    def close_extras(self) -> None:
        self._env.close()


class AgentView(_View):
    """The view for one agent, which behaves as XuanCe's `DummyVecEnv` does."""

    def __init__(self, arrays: ArrayEnv) -> None:
        _check_flat(arrays.layout.nest)
        super().__init__(arrays, *arrays.spaces)
        self.buf_obs = map_leaves(_as_floats, arrays.layout.blank((self.num_envs,)))

    def reset(self) -> tuple[Nest, Infos]:
        observation, infos = self._start()
        return self._shown(observation, infos), infos

    def step_wait(self) -> tuple[Nest, Array, Array, Array, Infos]:
        first, reward, done, info, infos = self._step(self._sent_actions())
        for row in np.flatnonzero(done):
            infos[row]["reset_obs"] = row_of(first, row)
        final = self._shown(info["next_observation"], infos)
        flags = info["terminated"].copy(), info["truncated"].copy()
        return final, _as_floats(reward), *flags, infos

    def _shown(self, observation: Nest, infos: Infos) -> Nest:
        self.buf_obs, self.buf_info = map_leaves(_as_floats, observation), list(infos)
        return own_copy(self.buf_obs)


class TeamView(_View):
    """The view for a team. As in `DummyVecMultiAgentEnv`, a result is a list of dicts by agent."""

    def __init__(self, arrays: ArrayEnv) -> None:
        parts, action = arrays.layout.nest, Layout(arrays.spaces[1], "action").nest
        if not (isinstance(parts, dict) and {OWN, ALIVE} <= parts.keys()):
            raise ValueError(
                f"to_xuance needs a team's observation to keep its keys {OWN!r} and {ALIVE!r}. "
                "Let the wrapper change the parts, and return the dict."
            )
        if not isinstance(action, Field):
            raise ValueError(
                f"XuanCe's agents each take one array as their action, got {arrays.spaces[1]}. "
                "Join its parts with a wrapper, or collect with Rollout."
            )
        _check_flat(parts[OWN])
        self.agents, self.num_agents = list(arrays.env.agents), len(arrays.env.agents)
        super().__init__(arrays, self._spaces_of(parts[OWN]), self._spaces_of(action))
        width = sum(field.low.size for field in leaves(parts[OWN]))
        self.state_space = (
            arrays.spaces[0][STATE] if STATE in parts else unbounded(np.float32, (width,))  # type: ignore[index]
        )
        # For each agent, which flags of a padded mask are for actions that it has.
        self._has_action, _ = masks_of(action)
        self._alive = np.zeros((self.num_envs, self.num_agents), bool)
        self.buf_obs: list[Any] = [{} for _ in range(self.num_envs)]
        self.buf_avail_actions: list[Any] = [{} for _ in range(self.num_envs)]
        self.buf_state: list[Any] = [None] * self.num_envs

    def _spaces_of(self, fields: Nest) -> dict[Any, GymSpace]:
        return {
            agent: space_of(map_leaves(lambda field, at=at: _own_space(field, at), fields))
            for at, agent in enumerate(self.agents)
        }

    def _by_agent(self, values: Any) -> dict[Any, Any]:
        return dict(zip(self.agents, values, strict=True))

    def _paid(self, reward: float | list[float]) -> dict[Any, float]:
        """Return one instance's reward by agent. A shared reward goes to each in full."""
        return self._by_agent(reward if isinstance(reward, list) else [reward] * self.num_agents)

    def reset(self) -> tuple[list[Any], Infos]:
        observation, infos = self._start()
        self._alive = observation[ALIVE]
        for each in infos:
            each["episode_score"] = self._paid(0.0)
        return self._shown(observation, self._alive, infos), infos

    def step_wait(self) -> tuple[list[Any], list[Any], list[Any], list[bool], Infos]:
        actions = [
            [to_numpy(each[agent]) for agent in self.agents] for each in self._sent_actions()
        ]
        first, reward, done, info, infos = self._step(np.array(actions))
        final = self._arrays.observed(info["next_observation"])
        acted, self._alive = self._alive, first[ALIVE]
        # XuanCe takes an episode to be over just when all its agents say that they are.
        terminated = info.get("agent_terminated", False) | ~(acted | final[ALIVE])
        terminated[terminated.all(1) & ~done] = False
        terminated[info["terminated"]] = True
        if ACTION_MASK in final:
            # A time limit leaves an agent a placeholder for a mask, and a value is read from it.
            final[ACTION_MASK][acted & ~final[ALIVE] & ~terminated] = True
        for each in infos:
            each["episode_score"] = self._paid(each["episode_score"])
        for row in np.flatnonzero(done):
            keys = ("reset_obs", "reset_avail_actions", "reset_state")
            infos[row] |= dict(zip(keys, self._parts(first, row), strict=True))
        return (
            self._shown(final, acted, infos),
            list(map(self._paid, reward.tolist())),
            list(map(self._by_agent, terminated.tolist())),
            info["truncated"].tolist(),
            infos,
        )

    def _parts(self, observation: Nest, row: Any) -> tuple[Any, Any, Nest]:
        """Return one instance's observations and legal actions by agent, and its global state."""
        seen = row_of(observation, row)
        own = self._by_agent(row_of(seen[OWN], at) for at in range(self.num_agents))
        available = None
        if self._has_action is not None:
            masks = seen.get(ACTION_MASK, self._has_action)
            available = self._by_agent(map(np.compress, self._has_action, masks))
        state = seen[STATE] if STATE in seen else _as_floats(np.concatenate(leaves(own), None))
        return own, available, state

    def _shown(self, observation: Nest, counted: Array, infos: Infos) -> list[Any]:
        """Return the observations by agent, and fill in the infos and XuanCe's buffers.

        XuanCe leaves an agent that is not `counted` out of this step's loss.
        """
        rows = [self._parts(observation, row) for row in range(self.num_envs)]
        for each, (_, available, state), flags in zip(infos, rows, counted.tolist(), strict=True):
            each.update(agent_mask=self._by_agent(flags), avail_actions=available, state=state)
        columns = map(list, zip(*own_copy(rows), strict=True))
        self.buf_obs, self.buf_avail_actions, self.buf_state = columns
        self.buf_info = list(infos)
        return [own for own, _, _ in rows]


def _as_floats(values: Array) -> Array:
    return np.array(values, np.float32)


def _check_flat(fields: Nest) -> None:
    parts = fields.values() if isinstance(fields, dict) else [fields]
    if not all(isinstance(part, Field) for part in parts):
        raise ValueError(
            "XuanCe takes an observation that is an array or a Dict of arrays. Join its parts, "
            "as make does with `wrappers=[gymnasium.wrappers.FlattenObservation]`."
        )


def _own_space(field: Field, agent: int) -> GymSpace:
    """Return the space of one agent's row of a field that has an agent axis."""
    space: Any = field.space
    if isinstance(space, spaces.Box):
        low, high = space.low[agent, ...], space.high[agent, ...]
        return spaces.Box(low, high, dtype=space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return copy.deepcopy(space[agent])
    return one_agents(field)


def _time_limit(env: Viewed) -> int | None:
    if limit := getattr(env.config, "max_steps", None):
        return int(limit)
    for name in _LIMITS:
        with contextlib.suppress(AttributeError, ValueError, TypeError, NotImplementedError):
            return int(max(env.get_attr(name)))
    return None
