"""Small games, compiled and in Python, whose every number can be worked out by hand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from mindspore_envs import CompiledGame, EnvConfig, EnvState
from tests.scripted.compiled import Race


class PythonRace(ParallelEnv):
    possible_agents = list(Race.agents)
    state_space = Race.state_space

    def observation_space(self, agent):
        return Race.observation_space

    def action_space(self, agent):
        return Race.action_space

    def state(self):
        return list(self.places.values())

    def _seen(self):
        places = {name: self.places[name] for name in self.agents}
        masks = {name: {"action_mask": [1, 1, at <= 2]} for name, at in places.items()}
        return {name: {"done": at, "left": 4 - at} for name, at in places.items()}, masks

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(Race.agents), 0
        self.places = dict.fromkeys(self.agents, 0)
        return self._seen()

    def step(self, actions):
        self.steps += 1
        for name, stride in actions.items():
            self.places[name] += int(stride)
        seen, infos = self._seen()
        home = {name: self.places[name] == 4 for name in self.agents}
        late = {name: self.steps == 5 and not home[name] for name in self.agents}
        self.agents = [name for name in self.agents if not home[name] and not late[name]]
        return seen, actions, home, late, infos


class Knockout(AECEnv):
    """Three unequal players. Playing 0 costs a point and puts the player out; the last one wins."""

    possible_agents = ["a", "b", "c"]

    def observation_space(self, agent):
        return spaces.Box(1, 9, (1 + "abc".index(agent),))

    def action_space(self, agent):
        return spaces.Discrete(2 + "abc".index(agent))

    def observe(self, agent):
        return np.full(self.observation_space(agent).shape, len(self.agents), np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list("abc"), "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations = dict.fromkeys("abc", False)
        self.truncations = dict.fromkeys("abc", False)
        self.infos = {name: {} for name in "abc"}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        if action == 0:
            self.rewards[mover], self.terminations[mover] = -1, True
            if len(self.agents) == 2:
                self.rewards[self.agent_selection] = 2
                self.terminations[self.agent_selection] = True
        self._deads_step_first()


class NimState(EnvState):
    sticks: int = 10
    mover: int


class Nim(CompiledGame[EnvConfig, NimState]):
    """Whoever takes the last stick wins. Each move takes one to three."""

    agents = ("first", "second")
    observation_space = spaces.Discrete(11)
    action_space = spaces.Discrete(3, start=1)

    def __init__(self):
        super().__init__(jit=False)

    def reset(self, state, rng):
        pass

    def player(self, state):
        return state.mover

    def step(self, state, action, rng):
        state.sticks -= action
        prize = (state.sticks == 0) * (1 - 2 * state.mover)
        state.mover = 1 - state.mover
        return (prize, -prize), state.sticks == 0

    def observe(self, state, agent):
        return state.sticks

    def action_mask(self, state, agent):
        return np.arange(3) < state.sticks
