"""An actor's stream of noise, and one call's draw from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.policy.distributions import Distribution

# For one part of the action: the network's vectors, the mask or `None`, and the head's setting.
Asked = tuple[Sequence[Array], Array | None, Any]

# Any large odd number will do, since the noise scrambles its seed.
_RANK_STRIDE = 0xD1B54A32D192ED03


def stream_seed(entropy: int | list[int]) -> int:
    """A stream's seed, which has nothing to do with that of any other `entropy`."""
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]) >> 1


def advanced(stream: Array, calls: int) -> Array:
    """A stream is the seed, and the number of calls so far."""
    return stream + np.array([0, calls])


def position(stream: Array, rank: int) -> tuple[int, int]:
    """The seed and the calls. Ranks draw unrelated noise from one stream, and share it."""
    seed, calls = stream.tolist()
    return (seed + rank * _RANK_STRIDE) % 2**64, calls


class ActionSampler:
    """Gives each part's choice, action and noise."""

    def __init__(self, distributions: Sequence[Distribution], rank: int) -> None:
        self._distributions, self._rank = distributions, rank

    def draw(self, values: Sequence[Array], parts: Sequence[Asked]) -> tuple[Nest, tuple[Array]]:
        """`values` holds the stream, whose next value comes with the result."""
        seed, calls = position(values[0], self._rank)
        results = []
        for part, (inputs, mask, setting) in enumerate(parts):
            distribution, lead = self._distributions[part], inputs[0].shape[:-1]
            noise = distribution.noise(seed, part, range(calls, calls + 1), 0, lead)[0]
            distribution.check(inputs, mask)
            scaled = distribution.scaled(noise, setting)
            drawn = distribution.draw(distribution.terms(inputs, mask, setting), scaled)
            field = distribution.field
            choice = drawn.astype(distribution.choice_dtype).reshape(lead + field.shape)
            results.append((choice, np.asarray(distribution.action(choice), field.dtype), noise))
        return tuple(results), (advanced(values[0], 1),)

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
