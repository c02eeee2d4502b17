"""Generalised advantage estimation, on NumPy arrays."""

from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, blank
from mindspore_envs.spaces.agents import AGENT_INFO, ALIVE, PLAYER

# The arrays that are read of a trajectory. `next_observation` holds only the player to move.
Columns = dict[str, Array]


def preview(columns: Columns, value: Array, next_value: Array, gamma: Any, lam: Any) -> Any:
    """Check the arguments' shapes, and return blanks for the two results."""
    reward = columns["reward"]
    is_by_agent = _is_by_agent(columns)
    needed = ["terminated", *(AGENT_INFO if is_by_agent else ())]
    if _is_by_mover(columns, value):
        needed.append("next_observation")
        if reward.shape[value.ndim :] != (2,):
            raise ValueError(f"This is not a game of two players. {_for_each_player(reward)}")
    elif value.shape != reward.shape:
        raise ValueError(
            f"value must have the rewards' shape {reward.shape}, got {value.shape}. Drop a "
            "critic's last axis with squeeze(-1), or give the trajectory a reward shaped like the "
            "value, such as a team's total."
        )
    if next_value.shape != value.shape:
        raise ValueError(
            f"next_value must have value's shape {value.shape}, got {next_value.shape}. It is the "
            'value of trajectory["info"]["next_observation"], which time limits need at each step.'
        )
    if missing := [key for key in needed if key not in columns]:
        raise ValueError(
            f"The trajectory's info lacks {missing}. Add that to the Rollout's keep, or give it no "
            "keep at all."
        )
    if not columns["done"].ndim or reward.shape[: columns["done"].ndim] != columns["done"].shape:
        raise ValueError(
            f"done must have an axis of time and the rewards' first axes, {reward.shape}, got "
            f"{columns['done'].shape}."
        )
    _check_flags(columns, needed, is_by_agent)
    if np.ndim(gamma) or np.ndim(lam):
        raise ValueError("gamma and lam must each be one number.")
    return (blank(value.shape, _result_dtype(value)),) * 2


def _check_flags(columns: Columns, needed: list[str], is_by_agent: bool) -> None:
    """Raise unless each flag has exactly its expected shape.

    NumPy would broadcast one of another shape, and so apply it to other steps or instances.
    """
    batch_shape = columns["done"].shape
    if is_by_agent and ALIVE not in columns:
        raise ValueError(
            "A team's advantages need to know which agents took each step. Keep the trajectory's "
            'observation, or give it "observation": {"alive": alive}, shaped like '
            'info["agent_terminated"]. That is all true if no agent leaves early.'
        )
    shapes = dict.fromkeys(["terminated", "restarted", *needed], batch_shape)
    for key in AGENT_INFO:
        if key in columns:
            shapes[key] = (*batch_shape, *(columns[key].shape[-1:] or (1,)))
    if is_by_agent:
        shapes |= dict.fromkeys(
            [ALIVE, *AGENT_INFO], columns["reward"].shape[: len(batch_shape) + 1]
        )
    for key, shape in shapes.items():
        if key in columns and columns[key].shape != shape:
            name = "next_observation's player" if key == "next_observation" else key
            raise ValueError(
                f"{name} must have shape {shape}, since done has {batch_shape}, got "
                f"{columns[key].shape}. Slice or reshape all of a trajectory alike, as map_nest "
                "does."
            )


def estimate(columns: Columns, value: Any, next_value: Any, gamma: Any, lam: Any) -> Any:
    """Return the advantages, and the targets for the value."""
    columns = {key: np.asarray(part) for key, part in columns.items()}
    value, next_value = np.asarray(value), np.asarray(next_value)
    preview(columns, value, next_value, gamma, lam)
    if not (0 <= gamma <= 1 and 0 <= lam <= 1):
        raise ValueError(f"gamma and lam must be between 0 and 1, got {gamma} and {lam}.")
    dtype = _result_dtype(value)

    def flag(key: str) -> Array:
        flags = np.asarray(columns.get(key, False), bool)
        return flags.reshape(flags.shape + (1,) * (value.ndim - flags.ndim))

    reward, discount = columns["reward"], np.full((1,) * value.ndim, gamma, dtype)
    stops, ends, idle = flag("terminated"), flag("done"), flag("restarted")
    if _is_by_agent(columns):
        left, cut = map(flag, AGENT_INFO)
        stops, ends, idle = left | (stops & ~cut), ends | left | cut, idle | ~flag(ALIVE)
    elif _is_by_mover(columns, value):
        reward = _reward_of_mover(reward, columns[PLAYER])
        discount = np.where(columns["next_observation"] == columns[PLAYER], discount, -discount)

    # Selecting, unlike multiplying by zero, keeps a value that is never used from spreading NaN.
    advantage = (reward + discount * np.where(stops, 0, next_value) - value).astype(dtype)
    np.copyto(advantage, 0, where=idle)
    goes_on = ~(stops | ends | idle)
    decay = np.broadcast_to(discount * dtype.type(lam), value.shape)
    for step in reversed(range(len(value) - 1)):
        advantage[step] += np.where(goes_on[step], decay[step] * advantage[step + 1], 0)
    return advantage, (advantage + value).astype(dtype, copy=False)


def _result_dtype(value: Array) -> np.dtype[Any]:
    return np.dtype(np.float64 if value.dtype == np.float64 else np.float32)


def _is_by_agent(columns: Columns) -> bool:
    """Return whether the rewards have a team's agent axis."""
    rank = columns["done"].ndim + 1
    shape = columns["reward"].shape[:rank]
    if len(shape) < rank:
        return False
    if ALIVE in columns and columns[ALIVE].shape == shape:
        return True
    return any(columns[key].shape[-1:] == shape[-1:] for key in AGENT_INFO if key in columns)


def _is_by_mover(columns: Columns, value: Array) -> bool:
    """Return whether this is a game in turns, with a value for only the player to move."""
    is_in_turns = PLAYER in columns and columns[PLAYER].shape == columns["done"].shape
    return (
        is_in_turns and value.shape == columns["done"].shape and columns["reward"].ndim > value.ndim
    )


def _reward_of_mover(reward: Array, player: Array) -> Array:
    first, second = reward[..., 0], reward[..., 1]
    if not np.allclose(first, -second, atol=0, equal_nan=True):
        raise ValueError(f"These rewards do not sum to zero. {_for_each_player(reward)}")
    return np.where(player == 0, first, second)


def _for_each_player(reward: Array) -> str:
    return (
        "The mover's value then says nothing of another player's. Give a value for each player, "
        f"of shape {reward.shape}."
    )
