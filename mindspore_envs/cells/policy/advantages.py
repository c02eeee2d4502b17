"""Generalised advantage estimation as one operator."""

import functools
from typing import Any

from mindspore import Tensor, ops

from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.outline import as_key
from mindspore_envs.policy.advantages import estimate, preview
from mindspore_envs.spaces.agents import AGENT_INFO, ALIVE, PLAYER

_INFO = ("terminated", "restarted", *AGENT_INFO)


def advantages(
    trajectory: dict[str, Any], value: Tensor, next_value: Tensor, gamma: Any, lam: Any
) -> tuple[Tensor, Tensor]:
    """The generalised advantages of a `Rollout`'s trajectory, and the targets for the value.

    Both have the shape of `value`, and carry no gradient. A time limit ends the sum but keeps the
    next value, and a termination drops it. An agent that has left, and a step that a restart lost,
    get an advantage of 0. It is one host operator, so its time to compile does not grow with the
    trajectory's length.

    Args:
        trajectory: Its info must have `terminated`, shaped like `done`. A team's must also have
            `agent_terminated` and `agent_truncated`, and its observation `alive`.
        value: The value of each observation, shaped like the rewards. In a zero-sum game of two
            players in turns, it may instead be the value for the player to move, shaped like
            `done`; the results are then that player's too.
        next_value: The same for `info["next_observation"]`.
        gamma: The discount.
        lam: The weight of later steps, from 0 for one step to 1 for the whole return.

    Raises:
        ValueError: A key is missing, or shapes disagree. Nothing is broadcast.
    """
    _check_keys(tuple(trajectory.keys()) if isinstance(trajectory, dict) else ())
    info = trajectory["info"]
    steps = {as_key(key): info[key] for key in _INFO if key in info}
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
    """At first use, since building an operator changes MindSpore for the whole process."""
    return HostFunction(estimate, preview)
