"""Scoring a policy over whole episodes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.bridge.tensors import as_variable, to_tensors
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.policy import act, forget_where, tuple_depth
from mindspore_envs.cells.stage_wrapper import frozen_normalizers
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array, Nest


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found, one row an episode, ordered by instance and then by time.

    Attributes:
        returns: What the source itself paid: unclipped, over whole games.
        lengths: The steps that the source itself ran.
    """

    returns: Array
    lengths: Array


def evaluate(
    env: Environment,
    policy: Callable[..., Any],
    episodes: int = 100,
    seed: int | None = None,
    state: Nest = None,
    max_steps: int | None = None,
) -> Evaluation:
    """Play whole episodes from Python, with any normalisers frozen.

    Each instance's share of the episodes is fixed beforehand, so short ones are not over-counted.

    Args:
        env: It is reset, so give `evaluate` an environment of its own.
        policy: As for `Rollout`. It is called as it is: pass a compiled one for speed.
        episodes: How many episodes to score.
        seed: Passed to `env.seed` first.
        state: The first state of a recurrent policy.
        max_steps: An episode that lasts this many steps is cut, and scored as it stands.
    """
    episodes = whole_number("episodes", episodes)
    limit = np.inf if max_steps is None else whole_number("max_steps", max_steps)
    if seed is not None:
        env.seed(seed)
    with frozen_normalizers(env):
        return _play(env, policy, episodes, state, limit)


def _play(env: Environment, policy: Any, episodes: int, state: Nest, limit: float) -> Evaluation:
    size, action_depth = env.num_envs, tuple_depth(env.action_space)
    owed = (episodes + np.arange(size)[::-1]) // size
    scores: list[tuple[int, Array, Array]] = []
    steps = np.zeros(size, np.int64)
    observation = env.reset()
    while owed.any():
        action, state, _ = act(policy, action_depth, observation, as_variable(state))
        observation, _, done_tensor, info = env.step_with_info(action)
        steps += 1
        done = done_tensor.asnumpy().reshape(size)
        over = info["episode_over"].asnumpy().reshape(size) if "episode_over" in info else done
        cut = (steps >= limit) & ~over
        if not (done | cut).any():
            continue
        if not env.autoreset and (done & ~over).any():
            raise ValueError(
                "A wrapper ended an episode early, and a reset would abandon the game. "
                "Build the environment with autoreset=True."
            )
        returns, lengths = info["episode_return"].asnumpy(), info["episode_length"].asnumpy()
        for row in np.flatnonzero((over | cut) & (owed > 0)):
            index = row if env.batched else ...
            scores.append((row, returns[index].copy(), lengths[index].copy()))
            owed[row] -= 1
        steps[over | cut] = 0
        to_reset = cut if env.autoreset else cut | done
        if to_reset.any() and owed.any():
            observation = env.reset() if to_reset.all() else env.reset_where(to_tensors(to_reset))
        if state is not None:
            state = forget_where(to_tensors((done | cut).reshape(done_tensor.shape)), state)
    scores.sort(key=lambda score: score[0])
    return Evaluation(
        np.array([score[1] for score in scores]), np.array([score[2] for score in scores])
    )
