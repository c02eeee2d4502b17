"""Scoring a policy over whole episodes."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mindspore_envs.bridge.outline import take_apart
from mindspore_envs.bridge.tensors import as_variable, to_numpy, to_tensors
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.filming import filming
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
from mindspore_envs.cells.policy.rollout import Rollout
from mindspore_envs.cells.spaces.space import parts_in
from mindspore_envs.cells.wrappers.chain import layers_of
from mindspore_envs.cells.wrappers.transform_wrapper import frozen_normalizers
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.engines.python.meter import CONTINUE_GAME
from mindspore_envs.policy.scores import NEEDED, Scores
from mindspore_envs.spaces.info import RESERVED_INFO

# The length of each host rollout. A longer one spreads the cost of its call, and wastes more steps
# after the last episode.
_CHEAP_STEPS, _DEAR_STEPS = 64, 16
_Turns = Iterator[None]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found: NumPy arrays with a row for each episode.

    The episodes are ordered by instance, and then by time.

    Attributes:
        returns: What the source itself paid, unclipped and over whole games. It is float32 of shape
            `(episodes,)`, followed by any axes of agents or objectives.
        lengths: The steps that the source itself ran, as int32 of shape `(episodes,)`.
        info: A dict with each episode's last value of every key that `make(info=...)` or the
            simulator's adapter declared, such as `battle_won`.

    Example:
        >>> env = make(envs.CartPole(jit=False), 2, info={"angle": float})
        >>> result = evaluate(env, lambda seen: Tensor([1, 1]), episodes=3, seed=0)
        >>> result.lengths.shape, (result.info["angle"] < -0.2).tolist()
        ((3,), [True, True, True])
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
    inference: str = "graph",
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Play whole episodes with a policy, and report their returns and lengths.

    Any normalisers are frozen meanwhile. Each instance's share of the episodes is fixed beforehand,
    so short ones are not over-counted. An episode that is lost to a crash is not scored, and
    another is played in its place.

    Args:
        env: The environment to play in. It is reset, so do not pass the one that you train on.
        policy: As for `Rollout`. For an `Actor`'s best play, pass `actor.greedy`.
        episodes: How many episodes to score.
        seed: If given, it is passed to `env.seed` first.
        state: The first state of a recurrent policy.
        max_steps: An episode that lasts this many steps is cut, and scored as it stands.
        context: As for `Rollout`: a nest of tensors with a row for each instance.
        inference: With `"graph"`, MindSpore runs the policy at every step, eagerly unless you have
            compiled it. With `"host"`, which is far faster, it is exported as for a `Rollout`, and
            `env` must reset itself. The export serves later calls with the same `env` and policy.
            Instances may then take up to 63 steps that are not scored.
        video: The path of an `.mp4` or a `.gif` file, into which the first instance's episodes are
            filmed. It has a frame from before each step, at the environment's `render_fps`. This
            needs the `render` extra, and an environment whose `render` gives RGB frames.

    Returns:
        An `evaluation.Evaluation`, with a row for each of the `episodes`.

    Raises:
        ValueError: An argument is out of range, a normaliser has no statistics, a game in turns is
            given a state, the policy cannot be exported for host inference, or the environment
            cannot be filmed.
        EnvFailure: An instance failed.

    Example:
        >>> def balance(observation):
        ...     return (observation[:, 2] + observation[:, 3] > 0).astype(ms.int32)
        >>> evaluate(make("CartPole-v1", 2), balance, episodes=3, seed=0, max_steps=20).returns
        array([20., 20., 20.], dtype=float32)
    """
    if inference not in ("graph", "host"):
        raise ValueError(f'inference must be "graph" or "host", got {inference!r}.')
    episodes = whole_number("episodes", episodes)
    limit = np.inf if max_steps is None else whole_number("max_steps", max_steps)
    check_memory_is_private(env.turn_based, state is not None)
    check_takes(policy, context is not None)
    context = as_context(context)
    check_context(take_apart(context)[0], env.done_space.shape)
    ready_for_graphs(cells := cells_in(policy))
    if set_streams_apart := stream_separator(cells):
        set_streams_apart()

    def play(player: Callable[..., None], actor: Any) -> Evaluation:
        if seed is not None:
            env.seed(seed)
        scores = Scores(env.num_envs, episodes, limit)
        with filming(env, video) as add_frame:
            player(env, actor, scores, _turns(scores, add_frame), state, context)
        return Evaluation(*scores.in_order())

    with frozen_normalizers(env):
        if inference == "graph":
            return play(_play_steps, policy)
        if video is not None:  # A frame is drawn between any two steps.
            return play(_play_rollouts, _host_rollout(env, policy, 1))
        kept = wiring_of(env).evaluation
        if kept and kept[0].policy == policy:
            # An export is refused once a Python value that it holds has changed. Any other error
            # comes again with the new one.
            with contextlib.suppress(ValueError):
                return play(_play_rollouts, kept[0])
        kept[:] = [_host_rollout(env, policy, _best_length(env))]
        return play(_play_rollouts, kept[0])


def _turns(scores: Scores, add_frame: Callable[[], None]) -> _Turns:
    """Yield for as long as an episode is owed, after a frame if the first instance owes one."""
    while scores.owed.any():
        if scores.owed[0]:
            add_frame()
        yield


def _best_length(env: Environment) -> int:
    driver = wiring_of(list(layers_of(env))[-1]).driver
    return _CHEAP_STEPS if driver and driver.engine.steps_are_cheap else _DEAR_STEPS


def _host_rollout(env: Environment, policy: Any, length: int) -> Rollout:
    keys = [key for key in parts_in(env.info_space) if key in NEEDED or key not in RESERVED_INFO]
    return Rollout(env, policy, length, keys, "host")


def _play_rollouts(
    env: Environment, rollout: Rollout, scores: Scores, turns: _Turns, state: Nest, context: Nest
) -> None:
    observation = env.reset()
    for _ in turns:
        observation, *remembered, trajectory = rollout(observation, state, context)
        info = map_leaves(to_numpy, trajectory["info"])
        cut = scores.add(info if env.batched else map_leaves(lambda x: x[:, None], info))
        state = remembered[0] if remembered else None
        if cut.any() and scores.owed.any():
            observation, state = _reset(env, cut), _forgotten(env, cut, state)


def _play_steps(
    env: Environment, policy: Any, scores: Scores, turns: _Turns, state: Nest, context: Nest
) -> None:
    size, action_depth = env.num_envs, tuple_depth(env.action_space)
    observation, new_axes = env.reset(), None if env.batched else (None, None)
    for _ in turns:
        action, state, _ = act(policy, action_depth, observation, as_variable(state), context)
        observation, _, done_tensor, info = env.step_with_info(action)
        done = done_tensor.asnumpy().reshape(size)
        if not done.any() and scores.passes_a_step():
            continue
        read = {key: info[key] for key in info if key in NEEDED or key not in RESERVED_INFO}
        step = map_leaves(lambda x: np.array(to_numpy(x))[new_axes], read)
        over = step.setdefault("episode_over", done[None].copy())[0]
        lost = step["restarted"][0] if "restarted" in step else np.zeros(size, bool)
        to_reset = np.zeros(size, bool) if env.autoreset else lost | (done & over)
        goes_on = done & ~(over | lost | scores.is_at_last_step())
        if not env.autoreset and goes_on.any():
            observation, ended_meanwhile = _continue_games(env, goes_on)
            for row, totals in ended_meanwhile.items():
                step["episode_return"][0, row], step["episode_length"][0, row] = totals
                over[row] = True
        cut = scores.add(step)
        if (to_reset | cut).any() and scores.owed.any():
            observation = _reset(env, to_reset | cut)
        state = _forgotten(env, done | cut, state)


def _reset(env: Environment, mask: Array) -> Nest:
    return env.reset() if mask.all() else env.reset_where(to_tensors(mask))


def _forgotten(env: Environment, mask: Array, state: Nest) -> Nest:
    flags = to_tensors(mask.reshape(env.done_space.shape))
    return None if state is None else forget_where(flags, state)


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
