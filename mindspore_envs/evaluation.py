"""Scoring a policy over whole episodes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.bridge.outline import take_apart
from mindspore_envs.bridge.tensors import as_variable, to_numpy, to_tensors
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.masking import forget_where
from mindspore_envs.cells.policy.calling import (
    act,
    as_context,
    check_context,
    check_memory_is_private,
    tuple_depth,
)
from mindspore_envs.cells.policy.members import (
    cells_in,
    check_takes,
    ready_for_graphs,
    stream_separator,
)
from mindspore_envs.cells.wrappers.transform_wrapper import frozen_normalizers
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.engines.python.meter import CONTINUE_GAME
from mindspore_envs.spaces.info import RESERVED_INFO


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found, one row an episode, ordered by instance and then by time.

    Attributes:
        returns: What the source itself paid: unclipped, over whole games.
        lengths: The steps that the source itself ran.
        info: Each episode's last value of every key that `make(info=...)` or the simulator's
            adapter declared, such as `battle_won`.
    """

    returns: Array
    lengths: Array
    info: dict[str, Nest] = dataclasses.field(default_factory=dict)


def evaluate(
    env: Environment,
    policy: Callable[..., Any],
    episodes: int = 100,
    seed: int | None = None,
    state: Nest = None,
    max_steps: int | None = None,
    context: Nest = None,
) -> Evaluation:
    """Play whole episodes from Python, with any normalisers frozen.

    Each instance's share of the episodes is fixed beforehand, so short ones are not over-counted.
    An episode that is lost to a crash is not scored, and another is played in its place.

    Args:
        env: It is reset, so give `evaluate` an environment of its own.
        policy: As for `Rollout`. It is called as it is: pass a compiled one for speed.
        episodes: How many episodes to score.
        seed: Passed to `env.seed` first.
        state: The first state of a recurrent policy.
        max_steps: An episode that lasts this many steps is cut, and scored as it stands.
        context: As for `Rollout`: a nest of tensors with a row for each instance.
    """
    episodes = whole_number("episodes", episodes)
    limit = np.inf if max_steps is None else whole_number("max_steps", max_steps)
    check_memory_is_private(env.turn_based, state is not None)
    check_takes(policy, context is not None)
    context = as_context(context)
    check_context(take_apart(context)[0], env.done_space.shape)
    ready_for_graphs(cells := cells_in(policy))
    if set_streams_apart := stream_separator(cells):
        set_streams_apart()
    if seed is not None:
        env.seed(seed)
    with frozen_normalizers(env):
        return _play(env, policy, episodes, state, context, limit)


def _play(
    env: Environment, policy: Any, episodes: int, state: Nest, context: Nest, limit: float
) -> Evaluation:
    size, action_depth = env.num_envs, tuple_depth(env.action_space)
    owed = (episodes + np.arange(size)[::-1]) // size
    scores: list[tuple[int, Array, Array, Nest]] = []
    steps = np.zeros(size, np.int64)
    observation = env.reset()
    while owed.any():
        action, state, _ = act(policy, action_depth, observation, as_variable(state), context)
        observation, _, done_tensor, info = env.step_with_info(action)
        steps += 1
        done = done_tensor.asnumpy().reshape(size)
        over = info["episode_over"].asnumpy().reshape(size) if "episode_over" in info else done
        lost = info["restarted"].asnumpy().reshape(size) if "restarted" in info else done & False
        steps[lost] = 0
        cut = (steps >= limit) & ~over
        if not (done | cut).any():
            continue
        returns, lengths = info["episode_return"].asnumpy(), info["episode_length"].asnumpy()
        ended = {
            row: (returns[row], lengths[row]) if env.batched else (returns, lengths)
            for row in np.flatnonzero(over | cut)
        }
        goes_on = done & ~(over | cut | lost)
        if not env.autoreset and goes_on.any():
            observation, ended_meanwhile = _continue_games(env, goes_on)
            ended |= ended_meanwhile
        declared = {key: info[key] for key in info if key not in RESERVED_INFO}
        for row, (paid, length) in ended.items():
            steps[row] = 0
            # A game of no length was lost between two lives, and its new worker began another.
            if owed[row] and length:
                totals = np.array(paid, returns.dtype), np.array(length, lengths.dtype)
                scores.append((row, *totals, _row_of(declared, row if env.batched else ())))
                owed[row] -= 1
        to_reset = cut if env.autoreset else cut | lost | (done & over)
        if to_reset.any() and owed.any():
            observation = env.reset() if to_reset.all() else env.reset_where(to_tensors(to_reset))
        if state is not None:
            state = forget_where(to_tensors((done | cut).reshape(done_tensor.shape)), state)
    scores.sort(key=lambda score: score[0])
    return Evaluation(*map_leaves(lambda *rows: np.array(rows), *[score[1:] for score in scores]))


def _row_of(nest: Nest, row: Any) -> Nest:
    return map_leaves(lambda column: np.array(to_numpy(column)[row]), nest)


def _continue_games(env: Environment, mask: Array) -> tuple[Nest, dict[Any, Any]]:
    """Go on after a lost life. Gives all observations, and the totals of games that end in that."""
    try:
        env.get_attr("totals_at_reset")
    except (AttributeError, ValueError, NotImplementedError):
        raise ValueError(
            "An episode ended before its game did, and a reset would abandon the game. Build the "
            "environment with autoreset=True."
        ) from None
    rows = np.flatnonzero(mask)
    if mask.all():
        observation = env.reset(None, {CONTINUE_GAME: True})
    else:
        env.reset(rows.tolist(), {CONTINUE_GAME: True})
        observation = env.reset_where(to_tensors(np.zeros_like(mask)))
    totals = env.get_attr("totals_at_reset")
    totals = totals if env.batched else [totals]
    return observation, {row: totals[row] for row in rows if totals[row] is not None}
