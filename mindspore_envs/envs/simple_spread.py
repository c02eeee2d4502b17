"""Three agents cover three landmarks, and avoid each other (Lowe and others, 2017)."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.game import CompiledGame
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import BLUE, DARK, Canvas

COUNT = 3
# Beyond this many margins, the force of a contact is less than a rounding error.
_OUT_OF_TOUCH = 40


class SimpleSpreadConfig(EnvConfig):
    """The constants of `envs.SimpleSpread`.

    Attributes:
        local_ratio: The weight of an agent's own collisions in its reward. The team's distances get
            the rest.
        radius: An agent's radius.
        force: The force of a move.
        damping: The share of its velocity that an agent loses in a step.
        contact_force: The force between two agents for each unit by which they overlap.
        contact_margin: The distance over which that force sets in.
        dt: The seconds that a step lasts.

    Example:
        >>> config = envs.SimpleSpreadConfig(local_ratio=0.0)
        >>> make(envs.SimpleSpread(config, jit=False)).config.local_ratio
        0.0
    """

    max_steps: int = 25
    local_ratio: float = 0.5
    radius: float = 0.15
    force: float = 5.0
    damping: float = 0.25
    contact_force: float = 100.0
    contact_margin: float = 0.001
    dt: float = 0.1


class SimpleSpreadState(EnvState):
    """The state of `envs.SimpleSpread`.

    Attributes:
        positions: The agents' positions, float64 of shape `(3, 2)`.
        velocities: Their velocities, in the same form.
        landmarks: The landmarks' positions, in the same form.

    Example:
        >>> env = make(envs.SimpleSpread(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.positions"].shape
        (2, 3, 2)
    """

    positions: Array = np.zeros((COUNT, 2))
    velocities: Array = np.zeros((COUNT, 2))
    landmarks: Array = np.zeros((COUNT, 2))


class SimpleSpread(CompiledGame[SimpleSpreadConfig, SimpleSpreadState]):
    """`SimpleSpread-v0`: a team of three that is to cover three landmarks without colliding.

    Each agent observes 18 float32 numbers: its velocity and position, the offsets to the landmarks
    and to the other two, and four zeros. `observation["state"]` joins all three agents' numbers. An
    agent's actions from 0 are nothing, left, right, down and up. Its reward is minus a weighted sum
    of each landmark's distance to the nearest agent, and of its own collisions. Only the time limit
    ends an episode.

    Example:
        >>> env = make(envs.SimpleSpread(jit=False), 2)
        >>> env.reset()["observation"].shape, env.action_space.shape, env.reward_space.shape
        ((2, 3, 18), (2, 3), (2, 3))
    """

    agents = ("agent_0", "agent_1", "agent_2")
    observation_space = spaces.Box(-np.inf, np.inf, (18,))
    state_space = spaces.Box(-np.inf, np.inf, (COUNT * 18,))
    action_space = spaces.Discrete(5)

    def reset(self, state: SimpleSpreadState, rng: Random) -> None:
        for index in range(COUNT):
            for axis in range(2):
                state.positions[index, axis] = rng.uniform(-1, 1)
                state.landmarks[index, axis] = rng.uniform(-1, 1)

    def step(self, state: SimpleSpreadState, action: Array, rng: Random) -> tuple[Any, bool]:
        config, positions, speeds = self.config, state.positions, state.velocities
        forces = (
            self.force_on(positions, 0, action[0]),
            self.force_on(positions, 1, action[1]),
            self.force_on(positions, 2, action[2]),
        )
        for agent in range(COUNT):
            for axis in range(2):
                positions[agent, axis] += speeds[agent, axis] * config.dt
                speeds[agent, axis] *= 1 - config.damping
                speeds[agent, axis] += forces[agent][axis] * config.dt
        uncovered = 0.0
        for mark in range(COUNT):
            nearest = math.inf
            for agent in range(COUNT):
                nearest = min(nearest, _distance(positions, agent, state.landmarks, mark))
            uncovered += nearest
        shared, own = -uncovered * (1 - config.local_ratio), config.local_ratio
        return (
            shared - own * self.collisions(positions, 0),
            shared - own * self.collisions(positions, 1),
            shared - own * self.collisions(positions, 2),
        ), False

    def force_on(self, positions: Array, agent: int, move: int) -> tuple[float, float]:
        config = self.config
        x = config.force * (int(move == 2) - int(move == 1))
        y = config.force * (int(move == 4) - int(move == 3))
        for other in _others(agent):
            distance = _distance(positions, agent, positions, other)
            depth = (2 * config.radius - distance) / config.contact_margin
            if depth > -_OUT_OF_TOUCH:
                push = config.contact_force * config.contact_margin * np.logaddexp(0.0, depth)
                away = _offset(positions, other, positions, agent)
                x, y = x + push * away[0] / distance, y + push * away[1] / distance
        return x, y

    def collisions(self, positions: Array, agent: int) -> int:
        count = 0
        for other in _others(agent):
            count += _distance(positions, agent, positions, other) < 2 * self.config.radius
        return count

    def observe(self, state: SimpleSpreadState, agent: int) -> tuple[float, ...]:
        positions, speeds, marks = state.positions, state.velocities, state.landmarks
        first, second = _others(agent)
        return (
            (speeds[agent, 0], speeds[agent, 1], positions[agent, 0], positions[agent, 1])
            + _offset(positions, agent, marks, 0)
            + _offset(positions, agent, marks, 1)
            + _offset(positions, agent, marks, 2)
            + _offset(positions, agent, positions, first)
            + _offset(positions, agent, positions, second)
            + (0.0, 0.0, 0.0, 0.0)  # What the two others say; here they are silent.
        )

    def global_state(self, state: SimpleSpreadState) -> tuple[float, ...]:
        return self.observe(state, 0) + self.observe(state, 1) + self.observe(state, 2)

    def render(self, state: SimpleSpreadState) -> Array:
        canvas = Canvas(3 * max(1.2, abs(state.positions).max() + self.config.radius))
        for position in state.positions:
            canvas.disc(tuple(position), self.config.radius, BLUE)
        for position in state.landmarks:
            canvas.disc(tuple(position), 0.05, DARK)
        return canvas.image


def _others(agent: int) -> tuple[int, int]:
    return int(agent == 0), 2 - int(agent == 2)


def _offset(starts: Array, start: int, ends: Array, end: int) -> tuple[float, float]:
    return ends[end, 0] - starts[start, 0], ends[end, 1] - starts[start, 1]


def _distance(starts: Array, start: int, ends: Array, end: int) -> float:
    x, y = _offset(starts, start, ends, end)
    return math.sqrt(x * x + y * y)
