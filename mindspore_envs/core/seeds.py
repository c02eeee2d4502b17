"""From a user's seed to one for each instance, and to unrelated streams."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array

Seeds = Sequence[int]


def seeds_for(seed: Any, size: int) -> Seeds:
    """Return a seed for each instance: `seed + i`, a list's items, or fresh ones for `None`."""
    if seed is None:
        # Instances copied from one template would otherwise play the same episodes.
        seed = secrets.randbelow(2**30)
    if isinstance(seed, np.ndarray):
        seed = seed.tolist()
    if isinstance(seed, (list, tuple, range)):
        if len(seed) != size:
            raise ValueError(
                f"seed must have one item for each of {size} instances, got {len(seed)}."
            )
        return [whole_number("seed", item, least=0) for item in seed]
    first = whole_number("seed", seed, least=0)
    return range(first, first + size)


def derived_seed(seed: int, purpose: int) -> int:
    """Return a seed whose stream is unrelated to that of `seed` and of its neighbours."""
    return int(np.random.SeedSequence(seed, spawn_key=(purpose,)).generate_state(1)[0] >> 1)


def words_of(generator: np.random.Generator) -> Array:
    """Return the state of a default NumPy generator as six uint64. The fourth is never 0."""
    state = generator.bit_generator.state
    halves = [half for key in ("state", "inc") for half in divmod(state["state"][key], 2**64)]
    return np.array([*halves, state["has_uint32"], state["uinteger"]], np.uint64)


def set_words(generator: np.random.Generator, words: Array) -> None:
    high, low, step_high, step_low, has_spare, spare = words.tolist()
    generator.bit_generator.state = dict(generator.bit_generator.state) | {
        "state": {"state": high << 64 | low, "inc": step_high << 64 | step_low},
        "has_uint32": has_spare % 2,
        "uinteger": spare % 2**32,
    }
