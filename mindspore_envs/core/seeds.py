"""From a user's seed to one for each instance, and to unrelated streams."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.arguments import whole_number

Seeds = Sequence[int]


def seeds_for(seed: Any, size: int) -> Seeds:
    """One seed an instance: `seed + i`, the items of a list, or fresh ones for `None`."""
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
    """A seed whose stream has nothing to do with that of `seed` or its neighbours."""
    return int(np.random.SeedSequence(seed, spawn_key=(purpose,)).generate_state(1)[0] >> 1)
