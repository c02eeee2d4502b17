"""Giving a network other weights for a while, to try it."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.parameters import is_untrained
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.core.nests import Array


@contextlib.contextmanager
def on_trial(weights: Sequence[Parameter]) -> Iterator[None]:
    """Restore these Parameters' present values when this context ends."""
    values = values_of(weights)
    try:
        yield
    finally:
        assign(weights, values)


def values_of(weights: Sequence[Parameter]) -> list[Array]:
    wait_for_graphs()
    return [weight.asnumpy().copy() for weight in weights]


def assign(weights: Sequence[Parameter], values: Sequence[Array]) -> None:
    for weight, old, new in zip(weights, values_of(weights), values, strict=True):
        if old.tobytes() != new.tobytes():
            (on_cpu.assign if new.dtype == np.float64 else ops.assign)(weight, Tensor(new))
    wait_for_graphs()


def shuffled(weight: Parameter, value: Array, rng: np.random.Generator) -> Array:
    """Return a random value for a weight. A zero or tiny one would hide all that comes before."""
    if value.dtype.kind != "f" or is_untrained(weight):
        return value
    noise = rng.normal(0, 0.7 / math.sqrt(math.prod(value.shape[1:])), value.shape)
    if value.ndim < 2 and (value > 0).all():  # It may be a variance, or a divisor.
        noise = np.abs(noise) + 0.5
    # Large trained weights would magnify rounding. Others, such as a count, keep their scale.
    return np.asarray(noise if weight.requires_grad else value + np.abs(noise), value.dtype)
