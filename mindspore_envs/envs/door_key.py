"""Fetch a key, unlock a door and reach the goal, seeing only what lies ahead.

The rules and the codes of the view are those of MiniGrid (Chevalier-Boisvert and others, 2023).
"""

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.env import CompiledEnv
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState, persistent
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import BLUE, DARK, GREEN, GREY, ORANGE, Canvas

LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(6)
# What a cell holds. Light passes the first four, and the agent can stand on the first three.
FLOOR, OPEN, GOAL, KEY, CLOSED, LOCKED, WALL, UNSEEN = range(8)
# How each is shown: its kind, its colour, and a door's state.
CODES = np.array(
    [[1, 0, 0], [4, 4, 0], [8, 1, 0], [5, 4, 0], [4, 4, 1], [4, 4, 2], [2, 5, 0], [0, 0, 0]],
    np.uint8,
)
# East, south, west and north; y grows southwards.
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))
VIEW, SMALLEST, LARGEST = 7, 5, 8


class DoorKeyConfig(EnvConfig):
    """The constants of `envs.DoorKey`.

    Attributes:
        size: The side of the grid, with its walls.

    Raises:
        ValueError: `size` is not from 5 to 8.

    Example:
        >>> config = envs.DoorKeyConfig(size=6)
        >>> make(envs.DoorKey(config, jit=False)).config.size
        6
    """

    max_steps: int = 640
    size: int = LARGEST

    def __post_init__(self) -> None:
        super().__post_init__()
        if not SMALLEST <= self.size <= LARGEST:
            raise ValueError(f"size must be from {SMALLEST} to {LARGEST}, got {self.size}.")


class DoorKeyState(EnvState):
    """The state of `envs.DoorKey`.

    Attributes:
        grid: What each cell holds, uint8 of shape `(8, 8)`, indexed by `[x, y]`. The codes from 0
            are floor, open door, goal, key, closed door, locked door and wall.
        x: The agent's column, from the west.
        y: The agent's row, from the north.
        heading: The way that the agent faces. From 0, they are east, south, west and north.
        has_key: Whether the agent carries the key.
        steps: The number of steps so far.
        shrink: A `persistent` field, for a curriculum. The next episodes are played on a grid that
            is this much smaller.

    Example:
        >>> env = make(envs.DoorKey(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.grid"].shape
        (2, 8, 8)
    """

    grid: Array = np.full((LARGEST, LARGEST), WALL, np.uint8)
    x: int
    y: int
    heading: int
    has_key: bool
    steps: int
    shrink: int = persistent(0)


class DoorKey(CompiledEnv[DoorKeyConfig, DoorKeyState]):
    """`MiniGrid-DoorKey-8x8-v0`: fetch a key, unlock a door and reach the goal.

    The observation is what lies ahead, as uint8 of shape `(7, 7, 3)` in MiniGrid's codes. The
    actions from 0 are left, right, forward, pick up, drop, toggle and nothing. Reaching the goal
    pays `1 - 0.9 * steps / max_steps`, and terminates the episode. `MiniGrid-DoorKey-5x5-v0` is the
    same with `size=5` and `max_steps=250`.

    Example:
        >>> env = make(envs.DoorKey(jit=False), 2)
        >>> env.reset().shape, env.action_space.shape
        ((2, 7, 7, 3), (2,))
    """

    observation_space = spaces.Box(0, 255, (VIEW, VIEW, 3), np.uint8)
    action_space = spaces.Discrete(7)

    def reset(self, state: DoorKeyState, rng: Random) -> None:
        size, grid = self.config.size - state.shrink, state.grid
        if not SMALLEST <= size <= self.config.size:
            raise ValueError("shrink must be at least 0, and leave a grid of 5 by 5 or more.")
        wall = rng.integers(2, size - 2)
        grid[1 : size - 1, 1 : size - 1] = FLOOR
        grid[wall, :] = WALL
        grid[wall, rng.integers(1, size - 2)] = LOCKED
        grid[size - 2, size - 2] = GOAL
        # The agent and the key take two different cells of the western room.
        height, cells = size - 2, (wall - 1) * (size - 2)
        start = rng.integers(cells)
        key = (start + rng.integers(1, cells)) % cells
        state.x, state.y, state.heading = 1 + start // height, 1 + start % height, rng.integers(4)
        grid[1 + key // height, 1 + key % height] = KEY

    def step(self, state: DoorKeyState, action: int, rng: Random) -> tuple[float, bool]:
        state.steps += 1
        grid, (dx, dy) = state.grid, HEADINGS[state.heading]
        x, y = state.x + dx, state.y + dy
        ahead = grid[x, y]
        if action in (LEFT, RIGHT):
            state.heading = (state.heading + (1 if action == RIGHT else -1)) % 4
        elif action == FORWARD and ahead <= GOAL:
            state.x, state.y = x, y
            if ahead == GOAL:
                return 1 - 0.9 * (state.steps / self.config.max_steps), True
        elif action == PICK_UP and ahead == KEY:
            grid[x, y], state.has_key = FLOOR, True
        elif action == DROP and ahead == FLOOR and state.has_key:
            grid[x, y], state.has_key = KEY, False
        elif action == TOGGLE and ahead == OPEN:
            grid[x, y] = CLOSED
        elif action == TOGGLE and (ahead == CLOSED or (ahead == LOCKED and state.has_key)):
            grid[x, y] = OPEN
        return 0.0, False

    def observe(self, state: DoorKeyState) -> Array:
        """Return the view, indexed from left to right and far to near. The agent is at [3, 6]."""
        grid, (dx, dy) = state.grid, HEADINGS[state.heading]
        view = np.zeros((VIEW, VIEW, 3), np.uint8)
        # `lit` and `clear` have a bit for each cell of one row of the view.
        lit = 1 << VIEW // 2
        for far in range(VIEW):
            x, y = state.x + far * dx + 3 * dy, state.y + far * dy - 3 * dx
            clear = 0
            for side in range(VIEW):
                clear |= int(_cell(grid, x - side * dy, y + side * dx) <= KEY) << side
            for _ in range(VIEW - 1):
                lit |= _widened(lit & clear)
            for side in range(VIEW):
                thing = _cell(grid, x - side * dy, y + side * dx) if lit >> side & 1 else UNSEEN
                _paint(view, side, VIEW - 1 - far, thing)
            lit = _widened(lit & clear)
            if not lit:
                break
        _paint(view, VIEW // 2, VIEW - 1, KEY if state.has_key else FLOOR)
        return view

    def render(self, state: DoorKeyState) -> Array:
        size = self.config.size
        canvas = Canvas(1.55 * size, ((size - 1) / 2, -(size - 1) / 2))
        for x, y in np.ndindex(size, size):
            thing = state.grid[x, y]
            colour = {WALL: DARK, GOAL: GREEN, FLOOR: GREY, KEY: GREY}.get(thing, ORANGE)
            canvas.square((x, -y), 0.48, colour)
            if thing == OPEN:
                canvas.square((x, -y), 0.38, GREY)
            elif thing in (KEY, LOCKED):
                _draw_key(canvas, x, -y, ORANGE if thing == KEY else DARK)
        x, y, (dx, dy) = state.x, -state.y, HEADINGS[state.heading]
        canvas.disc((x, y), 0.3, BLUE)
        canvas.rod((x, y), (x + 0.38 * dx, y - 0.38 * dy), 0.08, BLUE)
        if state.has_key:
            _draw_key(canvas, x, y, ORANGE)
        return canvas.image


def _cell(grid: Array, x: int, y: int) -> int:
    """Return what a cell holds. Beyond the grid there is wall, as there is along its edges."""
    return grid[min(max(x, 0), LARGEST - 1), min(max(y, 0), LARGEST - 1)]


def _widened(bits: int) -> int:
    return (bits | bits << 1 | bits >> 1) & (1 << VIEW) - 1


def _paint(view: Array, side: int, row: int, thing: int) -> None:
    for channel in range(3):
        view[side, row, channel] = CODES[thing, channel]


def _draw_key(canvas: Canvas, x: float, y: float, colour: tuple[int, int, int]) -> None:
    canvas.disc((x, y + 0.1), 0.12, colour)
    canvas.rod((x, y), (x, y - 0.2), 0.04, colour)
