"""The keys of `info`: those that it always has, and those that a user declares."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.spaces.agents import AGENT_INFO
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import space_of, unbounded

RESERVED_INFO = (
    "terminated",
    "truncated",
    "next_observation",
    "episode_return",
    "episode_length",
    "episode_over",
    *AGENT_INFO,
    "restarted",
    "env_id",
    "valid",
)
_SCALARS: dict[type, Any] = {bool: np.bool_, int: np.int32, float: np.float32}


def standard_info(observation: Any, reward: Any, flag: Any, count: Any) -> dict[str, Any]:
    """Return the keys that every `info` has, each with the argument of its kind as its value."""
    return {
        "terminated": flag,
        "truncated": flag,
        "next_observation": observation,
        "episode_return": reward,
        "episode_length": count,
        "episode_over": flag,
    }


def declared_info(info: Any) -> dict[str, GymSpace]:
    """Check the `info` argument of `make`, and return a space for each of its keys."""
    if not isinstance(info, Mapping):
        raise TypeError(
            f'info must map keys to spaces or types, as in info={{"lives": int}}, got {info!r}.'
        )
    declared: dict[str, GymSpace] = {}
    for key, kind in info.items():
        if key in RESERVED_INFO or not isinstance(key, str):
            raise ValueError(
                f"info cannot declare {key!r}: use a string other than {RESERVED_INFO}."
            )
        if isinstance(kind, type) and (kind in _SCALARS or issubclass(kind, np.generic)):
            declared[key] = unbounded(_SCALARS.get(kind, kind))
        else:
            declared[key] = space_of(getattr(kind, "gymnasium", kind))
    return declared
