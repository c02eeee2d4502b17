"""Scripted environments with several agents. Workers import this: no MindSpore."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Relay(ParallelEnv):
    """Runner k has k + 2 actions, leaves at step k + 1, and is paid its action plus 10.

    The last is truncated instead. Action 0 is masked after the first step.
    """

    metadata = {"name": "relay"}
    possible_agents = ["first", "second", "last"]

    def __init__(self, mask_in_info=False):
        self.mask_in_info = mask_in_info

    def action_space(self, agent):
        return spaces.Discrete(self.possible_agents.index(agent) + 2)

    def observation_space(self, agent):
        own = spaces.Box(1, 99, (self.possible_agents.index(agent) + 1,))
        mask = spaces.MultiBinary(self.possible_agents.index(agent) + 2)
        return own if self.mask_in_info else spaces.Dict(observation=own, action_mask=mask)

    def _observe(self):
        observations, infos = {}, {}
        for agent in self.agents:
            rank = self.possible_agents.index(agent)
            own, mask = np.full(rank + 1, self.time + 1.0), [self.time == 0] + [1] * (rank + 1)
            observations[agent] = (
                own if self.mask_in_info else {"observation": own, "action_mask": mask}
            )
            infos[agent] = {"rank": rank} | ({"action_mask": mask} if self.mask_in_info else {})
        return observations, infos

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self._observe()

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        observations, infos = self._observe()
        leaver = self.agents.pop(0)
        terminated = {agent: agent == leaver != "last" for agent in actions}
        truncated = {agent: agent == leaver == "last" for agent in actions}
        rewards = {agent: action + 10 for agent, action in actions.items()}
        return observations, rewards, terminated, truncated, infos


NO_OP, STOP, CHARGE, SHOOT = range(4)


class Skirmish:
    """Two marines and one enemy, behind SMAC's methods.

    A charge wounds the enemy and kills the marine. Only the first has a gun. Three wounds win.
    """

    n_agents, episode_limit = 2, 4

    def __init__(self, continuing_episode=False):
        self.continuing_episode = continuing_episode
        self._seed = self.terrain = None

    def seed(self):
        return self._seed

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 4, "obs_shape": 2, "state_shape": 3, "episode_limit": 4}

    def reset(self):
        if self.terrain is None:
            self.terrain = np.random.default_rng(self._seed).random()
        self.time, self.wounds, self.living = 0, 0, [True, True]
        return self.get_obs(), self.get_state()

    def get_obs(self):
        return [np.float32([agent + 1, self.time]) * self.living[agent] for agent in range(2)]

    def get_state(self):
        return np.float32([self.time, self.wounds, self.terrain])

    def get_avail_agent_actions(self, agent):
        return [0, 1, 1, int(agent == 0)] if self.living[agent] else [1, 0, 0, 0]

    def get_avail_actions(self):
        return [self.get_avail_agent_actions(agent) for agent in range(2)]

    def step(self, actions):
        for agent, action in enumerate(actions):
            assert self.get_avail_agent_actions(agent)[action]
        hits = sum(action >= CHARGE for action in actions)
        self.living = [STOP <= action != CHARGE for action in actions]
        self.time, self.wounds = self.time + 1, self.wounds + hits
        info = {"battle_won": self.wounds >= 3, "dead_allies": self.living.count(False)}
        is_decided = info["battle_won"] or not any(self.living)
        if self.time == 4 and self.continuing_episode and not is_decided:
            info["episode_limit"] = True
        return hits, is_decided or self.time == 4, info

    def close(self):
        pass


class WrappedSkirmish:
    """As SMACv2 presents its game."""

    def __init__(self):
        self.env = Skirmish(continuing_episode=True)

    def __getattr__(self, name):
        return getattr(self.env, name)


class Unreliable(Skirmish):
    """As SMAC does, it relaunches a game that it has lost: here when the first marine shoots."""

    force_restarts = failing_resets = 0

    def reset(self):
        if not self.failing_resets:
            return super().reset()
        self.failing_resets, self.force_restarts = self.failing_resets - 1, self.force_restarts + 1
        return self.get_obs(), self.get_state()

    def step(self, actions):
        if actions[0] != SHOOT:
            return super().step(actions)
        self.force_restarts += 1
        return 0, True, {}
