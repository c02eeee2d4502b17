"""An actor's stream of noise, and one call's draw from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, blank
from mindspore_envs.policy.distributions import Distribution
from mindspore_envs.transforms.moments import Held

# For one part of the action: the network's vectors, the mask or `None`, and the head's setting.
Asked = tuple[Sequence[Array], Array | None, Any]


class Stream:
    """The seed, and the number of calls so far, in an array that a checkpoint holds."""

    def __init__(self, held: Held) -> None:
        self._held = held

    def position(self) -> tuple[int, int]:
        seed, calls = self._held.array.tolist()
        return seed, calls

    def advance(self, calls: int) -> None:
        self._held.array[1] += calls


class ActionSampler:
    """Gives each part's choice, action and noise."""

    def __init__(self, distributions: Sequence[Distribution], stream: Stream) -> None:
        self._distributions, self._stream = distributions, stream

    def draw(self, parts: Sequence[Asked]) -> tuple[tuple[Array, ...], ...]:
        seed, calls = self._stream.position()
        results = []
        for part, (inputs, mask, setting) in enumerate(parts):
            distribution, lead = self._distributions[part], inputs[0].shape[:-1]
            noise = distribution.noise(seed, part, range(calls, calls + 1), 0, lead)[0]
            drawn = distribution.draw(distribution.terms(inputs, mask, setting), noise, setting)
            field = distribution.field
            choice = drawn.astype(distribution.choice_dtype).reshape(lead + field.shape)
            results.append((choice, np.asarray(distribution.action(choice), field.dtype), noise))
        self._stream.advance(1)
        return tuple(results)

    def preview(self, parts: Sequence[Asked]) -> tuple[tuple[Array, ...], ...]:
        lead = parts[0][0][0].shape[:-1]
        return tuple(
            (
                blank(lead + distribution.field.shape, distribution.choice_dtype),
                blank(lead + distribution.field.shape, distribution.field.dtype),
                blank(lead + distribution.noise_shape, np.float32),
            )
            for distribution in self._distributions
        )
