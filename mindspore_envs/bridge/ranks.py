"""This process's place among those that `msrun` started, and hearing from the others."""

import numbers
from typing import Any

import numpy as np
from mindspore import Tensor, communication, ops

from mindspore_envs.core.nests import Array


def rank() -> int:
    """Return this process's rank, which is 0 until `mindspore.communication.init` is called."""
    return communication.get_rank() if communication.GlobalComm.INITED else 0


def seed_for_rank(seed: Any, num_envs: int) -> Any:
    """Offset a seed, so that the ranks' batches are seeded as one large batch. A list is kept."""
    if isinstance(seed, np.ndarray) and not seed.ndim:
        seed = seed.item()
    is_one_seed = isinstance(seed, numbers.Integral) and not isinstance(seed, bool)
    return int(seed) + rank() * num_envs if is_one_seed and seed >= 0 else seed


def gathered(values: Array) -> Array:
    """Gather a float64 vector from every rank, as the rows of one array."""
    if not communication.GlobalComm.INITED:
        return values[None]
    # The collectives take no float64, so its bits travel as integers.
    words = ops.AllGather()(Tensor(values.view(np.int32))).asnumpy()
    return words.copy().view(np.float64).reshape(-1, len(values))
