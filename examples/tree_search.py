"""Monte Carlo tree search plays Connect Four against a random player, in many games at once."""

import argparse
import time

import numpy as np
from mindspore import Tensor

from mindspore_envs import make, map_nest

ENV_ID, COLUMNS, EXPLORATION = "ConnectFour-v0", np.arange(7), 1.4


class Search:
    """Each round picks a leaf of every game's tree, and plays each of its moves out at random.

    A node is a row of one large snapshot. The roots come first, and a node's children are adjacent.
    """

    def __init__(self, games: int, rounds: int, seed: int) -> None:
        self.games, self.rounds, self.simulations = np.arange(games), rounds, 0
        self.branches = make(ENV_ID, games * len(COLUMNS), seed=seed, autoreset=False)
        self.random = np.random.default_rng(seed)

    def __call__(self, roots: dict[str, Tensor]) -> np.ndarray:
        """The move with the best mean return in each game."""
        width = self.branches.num_envs
        size = len(self.games) + self.rounds * width
        self.tree = map_nest(lambda x: np.resize(x.asnumpy(), (size, *x.shape[1:])), roots)
        self.first_child, self.player = np.zeros(size, int), np.zeros(size, int)
        self.visits, self.returns = np.zeros(size), np.zeros((size, 2))
        for first in range(len(self.games), size, width):
            path, leaves = self.select()
            visits, returns = self.expand(leaves, first)
            for games, nodes in [*path, (self.games, leaves)]:
                self.visits[nodes] += visits[games]
                self.returns[nodes] += returns[games]
        return self.best_moves(self.games, exploration=0)

    def best_moves(self, nodes: np.ndarray, exploration: float) -> np.ndarray:
        """By the upper confidence bound. A child with no visits is an illegal move."""
        children = self.first_child[nodes, None] + COLUMNS
        visits = np.maximum(self.visits[children], 1)
        bound = self.returns[children, self.player[nodes, None]] / visits
        bound += exploration * np.sqrt(np.log(self.visits[nodes, None]) / visits)
        return np.where(self.visits[children], bound, -np.inf).argmax(1)

    def select(self) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """The games and nodes on the way down, and the leaf of each game."""
        path, leaves = [], self.games.copy()
        while len(games := np.flatnonzero(self.first_child[leaves])):
            nodes = leaves[games]
            path.append((games, nodes))
            leaves[games] = self.first_child[nodes] + self.best_moves(nodes, EXPLORATION)
        return path, leaves

    def expand(self, leaves: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
        """Store their children from row `first` on, and give what each leaf gains from them."""
        branches, moves = self.branches, len(COLUMNS)
        seen = branches.restore(self.tree, leaves.repeat(moves))
        is_open = ~self.tree["terminated"][leaves]
        # The result of a game that is over counts once for each move, as a guess would.
        legal = seen["action_mask"].asnumpy()[::moves] | ~is_open[:, None]
        action = np.where(legal, COLUMNS, legal.argmax(1)[:, None])
        observation, _, done = branches.step(action.ravel())
        children = slice(first, first + branches.num_envs)
        for key, field in branches.snapshot().items():
            self.tree[key][children] = field.asnumpy()
        returns = self.play_out(observation, done) * legal.reshape(-1, 1)
        self.visits[children], self.returns[children] = legal.ravel(), returns
        self.first_child[leaves] = is_open * (first + moves * self.games)
        self.player[leaves] = seen["player"].asnumpy()[::moves]
        self.simulations += legal[is_open].sum()
        return legal.sum(1), returns.reshape(-1, moves, 2).sum(1)

    def play_out(self, observation: dict[str, Tensor], done: Tensor) -> np.ndarray:
        """Each player's return after random moves. A branch that has ended ignores its move."""
        while (is_running := ~done.asnumpy()).any():
            mask = observation["action_mask"].asnumpy()
            # Few columns are full, so it is quicker to draw among all, and again where one is.
            action = self.random.integers(len(COLUMNS), size=len(mask))
            again = np.flatnonzero(is_running & ~mask[np.arange(len(mask)), action])
            action[again] = (mask[again] * self.random.uniform(1, 2, mask[again].shape)).argmax(1)
            observation, _, done = self.branches.step(action)
        return self.branches.snapshot()["total"].asnumpy()


def wins_as(side: int, search: Search, seed: int) -> int:
    with make(ENV_ID, len(search.games), seed=seed, autoreset=False) as env:
        mask, running, mover = env.reset()["action_mask"].asnumpy(), search.games, 0
        while len(running):
            if mover == side:
                action = search(env.snapshot())
            else:
                action = env.action_space.sample(mask).asnumpy()
            observation, _, done = env.step(action[running], running)
            mask[running] = observation["action_mask"].asnumpy()
            running, mover = running[~done.asnumpy()], 1 - mover
        return int((env.snapshot()["total"][:, side] > 0).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=512, help="on each side of the board")
    parser.add_argument("--rounds", type=int, default=20, help="leaves to expand for each move")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    search, started = Search(args.games, args.rounds, args.seed + args.games), time.perf_counter()
    wins = sum(wins_as(side, search, args.seed) for side in (0, 1))
    rate = search.simulations / (time.perf_counter() - started)
    print(f"The search won {wins} of {2 * args.games} games, at {rate:,.0f} simulations a second.")


if __name__ == "__main__":
    main()
