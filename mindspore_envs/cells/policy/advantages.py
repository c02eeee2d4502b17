"""Generalised advantage estimation as one operator."""

import functools
from typing import Any

from mindspore import Tensor, ops

from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.outline import literal
from mindspore_envs.policy.advantages import estimate, preview
from mindspore_envs.spaces.agents import AGENT_INFO, ALIVE, PLAYER

_INFO = ("terminated", "restarted", *AGENT_INFO)


def advantages(
    trajectory: dict[str, Any], value: Tensor, next_value: Tensor, gamma: Any, lam: Any
) -> tuple[Tensor, Tensor]:
    """Work out the generalised advantage estimates of a trajectory, and the targets for the value.

    A time limit ends the sum but keeps the next value, and a termination drops it. An agent that
    has left, and a step that a restart lost, get an advantage of 0. It is one host operator, so it
    works in a graph, and its time to compile does not grow with the trajectory's length.

    Args:
        trajectory: A `Rollout`'s trajectory, or a time-major dict with `reward`, `done` and `info`.
            The info must have `terminated`, shaped like `done`. A team's must also have
            `agent_terminated` and `agent_truncated`, and its observation `alive`.
        value: The value of each observation, shaped like the rewards. In a zero-sum game of two
            players in turns, it may instead be the value for the player to move, shaped like
            `done`; the results are then that player's too.
        next_value: The same for `info["next_observation"]`.
        gamma: The discount, from 0 to 1.
        lam: The weight of later steps, from 0 for one step to 1 for the whole return.

    Returns:
        `(advantage, target)`, where the target is `advantage + value`. Both have the shape of
        `value`, and carry no gradient. They are float32, or float64 if `value` is.

    Raises:
        TypeError: The trajectory is not a dict with `reward`, `done` and `info`.
        ValueError: Another key is missing, shapes disagree, or `gamma` or `lam` is out of range.
            Nothing is broadcast.

    Example:
        >>> done = Tensor([False, False, True])
        >>> trajectory = {"reward": ops.ones(3), "done": done, "info": {"terminated": done}}
        >>> value = next_value = ops.ones(3)
        >>> advantage, target = advantages(trajectory, value, next_value, gamma=0.5, lam=1.0)
        >>> advantage.tolist(), target.tolist()
        ([0.75, 0.5, 0.0], [1.75, 1.5, 1.0])
    """
    _check_keys(tuple(trajectory.keys()) if isinstance(trajectory, dict) else ())
    info = trajectory["info"]
    steps = {literal(key).value: info[key] for key in _INFO if key in info}
    steps["reward"] = trajectory["reward"]
    steps["done"] = trajectory["done"]
    for key in (ALIVE, PLAYER):
        if _has(trajectory, "observation", key):
            steps[key] = trajectory["observation"][key]
    if _has(info, "next_observation", PLAYER):
        steps["next_observation"] = info["next_observation"][PLAYER]
    return _operator()(steps, value, next_value, gamma, lam)


def _has(holder: dict[str, Any], name: str, key: str) -> bool:
    if name not in holder or not isinstance(holder[name], dict):
        return False
    return key in holder[name] and not isinstance(holder[name][key], (dict, tuple))


@ops.constexpr(check=False)
def _check_keys(keys: tuple[str, ...]) -> None:
    if not {"reward", "done", "info"} <= set(keys):
        raise TypeError(
            "advantages takes a Rollout's trajectory, or a dict with reward, done and info."
        )


@ops.constexpr(check=False)
def _operator() -> HostFunction:
    return _built()


@functools.cache
def _built() -> HostFunction:
    """Build the one operator that all calls share.

    This waits for the first use, since building an operator changes MindSpore for the whole
    process.
    """
    return HostFunction(estimate, preview)
