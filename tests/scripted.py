"""Small environments whose every output can be predicted. Workers import this: no MindSpore."""

import gymnasium
import numpy as np
from gymnasium import spaces

QUIT = 3


class Counter(gymnasium.Env):
    """Observes (steps, sum of actions, a number drawn at reset), and pays the action.

    QUIT terminates; the third step is truncated. One array is overwritten in place.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, limit=3, render_mode=None):
        self.observation_space = spaces.Box(0, np.inf, (3,), np.float32)
        self.action_space = spaces.Discrete(4)
        self.limit = limit
        self.render_mode = render_mode
        self.state = np.zeros(3, np.float32)
        self.resets = self.steps = self.closes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.state[:] = 0, (options or {}).get("start", 0), self.np_random.random()
        return self.state, {}

    def step(self, action):
        self.steps += 1
        self.state[:2] += 1, action
        info = {"odd": True, "half": action / 2} if action % 2 else {}
        return self.state, float(action), action == QUIT, self.state[0] >= self.limit, info

    def render(self):
        return np.full((16, 16, 3), self.state[0], np.uint8)

    def add(self, first, second=0):
        return first + second + self.steps

    def close(self):
        self.closes += 1


class Echo(gymnasium.Env):
    """Observes its last action, in any space. Episodes last three steps."""

    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.kept = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.kept.append(action)
        self.time += 1
        return action, 1.0, False, self.time == 3, {}


def nested_space():
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-2, 2, (2,), np.float64)])
    return spaces.Dict(
        image=spaces.Box(0, 255, (2, 2), np.uint8),
        pair=inner,
        more=spaces.Dict(bits=spaces.MultiBinary(2), dials=spaces.MultiDiscrete([2, 4])),
    )


def nested_echo():
    return Echo(nested_space())


class Gives(gymnasium.Env):
    """Its step returns whatever `output` holds, or raises it."""

    def __init__(self, space=None):
        self.observation_space = space or spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.output = (self.observation_space.sample(), 0.0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        if isinstance(self.output, Exception):
            raise self.output
        return *self.output, False, False, {}
