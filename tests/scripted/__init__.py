"""Small environments whose every output can be predicted.

Workers import this module and `teams`, so neither may import MindSpore.
"""

import ctypes
import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces

QUIT = 3
FATAL = 4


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


class Fragile(Counter):
    """A counter that takes `delay` seconds a step, and meets its `fate` at the action FATAL.

    With `log`, a folder, it leaves a line there for each close.
    """

    unsaved_attributes = ("pid",)

    def __init__(self, fate="raise", delay=0.0, limit=1000, log=None):
        super().__init__(limit)
        self.action_space = spaces.Discrete(FATAL + 1)
        self.fate, self.delay, self.log = fate, delay, log
        self.pid = os.getpid()

    def step(self, action):
        time.sleep(self.delay)
        if action == FATAL:
            self.meet_fate()
        return super().step(action)

    def meet_fate(self):
        if self.fate == "raise":
            raise KeyError("fated")
        if self.fate == "hang":
            time.sleep(3600)
        if self.fate == "native hang":  # Holds the interpreter, and hears no SIGTERM.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if os.name == "nt":
                ctypes.PyDLL("kernel32").Sleep(3_600_000)
            ctypes.PyDLL(None).sleep(3600)
        if self.fate == "crash with a child" and not os.fork():
            time.sleep(3600)
        if self.fate == "exit":
            os._exit(7)
        os.kill(os.getpid(), 9)  # SIGKILL. On Windows, it becomes the exit code.

    def close(self):
        if self.log:
            with open(self.log / "closed", "a") as file:
                file.write(f"{self.pid} {id(self)}\n")


class Doomed(Fragile):
    """With `doom = (path, count)` it meets its fate at that step, unless `path` exists."""

    doom = None

    def __init__(self, fate="kill"):
        super().__init__(fate)
        self.action_space = spaces.Discrete(4)

    def step(self, action):
        if self.doom and self.steps + 1 == self.doom[1] and not self.doom[0].exists():
            self.doom[0].touch()
            self.meet_fate()
        return super().step(action)


class Gated(Counter):
    """Its reset waits until the file `reset_gate` exists."""

    reset_gate = None

    def reset(self, **arguments):
        while self.reset_gate and not self.reset_gate.exists():
            time.sleep(0.01)
        return super().reset(**arguments)


class Game(gymnasium.Env):
    """Frame t is one-hot at t, in one reused array. It pays 5 a frame, and has three lives."""

    observation_space = spaces.Box(0, 1, (40,), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, life=100, lengths=()):
        self.life, self.lengths, self.frame = life, list(lengths), np.zeros(40, np.uint8)
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.lengths.pop(0) if self.lengths else 3 * self.life
        return self._drawn(), {"lives": 3}

    def _drawn(self):
        self.frame[:] = np.arange(40) == self.time
        return self.frame

    def step(self, action):
        assert self.time < self.length, "stepped after the end"
        self.time += 1
        self.actions.append(action)
        return (
            self._drawn(),
            5,
            self.time == self.length,
            False,
            {"lives": 3 - self.time // self.life},
        )


class Aim(gymnasium.Env):
    """Shows -1 or 1, and pays 1 less the action's distance from it. Episodes last ten steps."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-2, 2, (1,))

    def _draw(self):
        self.target = np.float32([self.np_random.choice([-1, 1])])
        return self.target

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._draw(), {}

    def step(self, action):
        self.time += 1
        reward = 1 - abs(action[0] - self.target[0])
        return self._draw(), reward, False, self.time == 10, {}
