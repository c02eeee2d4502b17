"""Connect Four: two players drop discs into seven columns, and four in a line win."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.compiled.config import EnvConfig
from mindspore_envs.compiled.game import CompiledGame
from mindspore_envs.compiled.random import Random
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.nests import Array
from mindspore_envs.envs.drawing import BLUE, DARK, ORANGE, WHITE, Canvas

ROWS, COLUMNS = 6, 7


class ConnectFourState(EnvState):
    """The state of `envs.ConnectFour`.

    Attributes:
        views: The board as each player sees it, int8 of shape `(2, 6, 7, 2)`, top row first. The
            last axis has the player's own discs, and then the other's.
        heights: The number of discs in each column, int8 of shape `(7,)`.
        has_room: Whether each column can take a disc, bool of shape `(7,)`.
        moves: The number of moves so far.

    Example:
        >>> env = make(envs.ConnectFour(jit=False), 2)
        >>> _ = env.reset()
        >>> env.get_state()["state.views"].shape
        (2, 2, 6, 7, 2)
    """

    views: Array = np.zeros((2, ROWS, COLUMNS, 2), np.int8)
    heights: Array = np.zeros(COLUMNS, np.int8)
    has_room: Array = np.ones(COLUMNS, bool)
    moves: int


class ConnectFour(CompiledGame[EnvConfig, ConnectFourState]):
    """`ConnectFour-v0`: two players drop discs into seven columns in turn, and four in a line win.

    The observation is a dict of `observation`, the mover's int8 view of shape `(6, 7, 2)`;
    `action_mask`, a flag for each column; and `player`. The action is a column. A win pays the
    winner 1 and the loser -1, and a full board is a draw. Its config is the plain `EnvConfig`.

    Example:
        >>> game = make(envs.ConnectFour(jit=False))
        >>> _ = game.reset()
        >>> for column in (3, 0, 3, 0, 3, 0, 3):
        ...     observation, reward, done = game.step(column)
        >>> reward.tolist(), bool(done)
        ([1.0, -1.0], True)
    """

    agents = ("player_0", "player_1")
    observation_space = spaces.Box(0, 1, (ROWS, COLUMNS, 2), np.int8)
    action_space = spaces.Discrete(COLUMNS)

    def reset(self, state: ConnectFourState, rng: Random) -> None:
        """The board starts empty."""

    def player(self, state: ConnectFourState) -> int:
        return state.moves % 2

    def step(self, state: ConnectFourState, action: int, rng: Random) -> tuple[Any, bool]:
        mover, row, views = self.player(state), ROWS - 1 - state.heights[action], state.views
        views[mover, row, action, 0] = views[1 - mover, row, action, 1] = 1
        state.heights[action] += 1
        state.has_room[action] = row > 0
        state.moves += 1
        has_won = False
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
            ahead = _run(views, mover, row, action, down, across)
            has_won |= ahead + _run(views, mover, row, action, -down, -across) >= 3
        prize = has_won * (1 - 2 * mover)
        return (prize, -prize), has_won or state.moves == ROWS * COLUMNS

    def observe(self, state: ConnectFourState, agent: int) -> Array:
        return state.views[agent]

    def action_mask(self, state: ConnectFourState, agent: int) -> Array:
        return state.has_room

    def render(self, state: ConnectFourState) -> Array:
        canvas = Canvas(1.6 * ROWS, ((COLUMNS - 1) / 2, -(ROWS - 1) / 2))
        canvas.square(((COLUMNS - 1) / 2, -(ROWS - 1) / 2), COLUMNS / 2 + 0.1, DARK)
        for row, column in np.ndindex(ROWS, COLUMNS):
            first, second = state.views[0, row, column]
            canvas.disc((column, -row), 0.4, ORANGE if first else BLUE if second else WHITE)
        return canvas.image


def _run(views: Array, mover: int, row: int, column: int, down: int, across: int) -> int:
    """Count the mover's discs that follow this one in a line, up to three."""
    count, goes_on = 0, True
    # With no early exit there is no branch to mispredict.
    for distance in range(1, 4):
        y, x = row + distance * down, column + distance * across
        goes_on &= (y >= 0) & (y < ROWS) & (x >= 0) & (x < COLUMNS)
        goes_on &= views[mover, y * goes_on, x * goes_on, 0] == 1
        count += goes_on
    return count
