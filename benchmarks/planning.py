"""Planning"""

import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import Tensor

from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Environment, jit, make

SIZE, CALLS = 4096, 32
SEARCH = Path(__file__).parent.parent / "examples" / "tree_search.py"


def _contender(function: Callable[..., None], is_compiled: bool, *arguments: Any) -> Contender:
    call = jit(function, enabled=is_compiled)

    def run() -> int:
        call(*arguments)
        return CALLS * SIZE

    return run


def _actions(env: Environment) -> list[Tensor]:
    """Connect Four has no chance, so its moves are legal again after each reset."""
    observation, actions = env.reset(), []
    for _ in range(CALLS):
        mask = observation["action_mask"] if env.turn_based else None
        actions.append(env.action_space.sample(mask))
        observation = env.step(actions[-1])[0]
    return actions


def _beside_steps(env_id: str, title: str) -> Iterator[Row]:
    """A ratio of 0.5 means that a restore costs two steps."""
    env = make(env_id, SIZE, backend="compiled", seed=0)
    actions = _actions(env)
    snapshot, shuffled = env.snapshot(), Tensor(np.random.default_rng(0).permutation(SIZE))

    def restores(snapshot: dict[str, Tensor], rows: Tensor) -> None:
        for _ in range(CALLS):
            env.restore(snapshot, rows)

    def steps(actions: list[Tensor]) -> None:
        if env.turn_based:
            env.reset()
        for action in actions:
            env.step(action)

    for mode, is_compiled in (("in a graph", True), ("eagerly", False)):
        ours = _contender(restores, is_compiled, snapshot, shuffled)
        peers = {"ours, steps of that batch": _contender(steps, is_compiled, actions)}
        for row in compare(f"Restoring {SIZE:,} {title}, {mode}", ours, peers):
            row.unit = "rows/s"
            yield row


def connect_four() -> Iterator[Row]:
    return _beside_steps("ConnectFour-v0", "Connect Four")


def cartpole() -> Iterator[Row]:
    return _beside_steps("CartPole-v1", "CartPole")


def _searching(games: int) -> Contender:
    """From the empty board, where the games to play out are longest."""
    search = runpy.run_path(str(SEARCH))["Search"](games, rounds=20, seed=0)
    with make("ConnectFour-v0", games) as env:
        env.reset()
        roots = env.snapshot()

    def run() -> int:
        search.simulations = 0
        search(roots)
        return search.simulations

    return run


def tree_search() -> Iterator[Row]:
    peers = {"ours, in 64 games": _searching(64)}
    for row in compare("Tree search in 512 games of Connect Four", _searching(512), peers):
        row.unit = "simulations/s"
        yield row


CASES = [connect_four, cartpole, tree_search]
