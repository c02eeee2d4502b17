"""An Actor's stream of noise, and one call's share of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.policy.noise import Noise
from mindspore_envs.policy.soundness import Limit, check_output
from mindspore_envs.spaces.field import Field, Shape

# For one part of the action: the network's output, the mask or `None`, and the head's settings.
Asked = tuple[Array, Array | None, Sequence[Array]]

# Noise is made for up to this many values at once, across calls: enough to hide NumPy's cost for
# each of its own calls, and few enough to stay in the cache.
BLOCK = 2**16
# Any large odd number will do, since the noise scrambles its seed.
_RANK_STRIDE = 0xD1B54A32D192ED03


def stream_seed(entropy: int | list[int]) -> int:
    """A stream's seed, which has nothing to do with that of any other `entropy`."""
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]) >> 1


def advanced(stream: Array, calls: int) -> Array:
    """A stream is the seed, and the number of calls so far."""
    later = stream.copy()
    later[1] += calls
    return later


def position(stream: Array, rank: int) -> tuple[int, int]:
    """The seed and the calls. Ranks draw unrelated noise from one stream, and share it."""
    seed, calls = stream.tolist()
    return (seed + rank * _RANK_STRIDE) % 2**64, calls


def set_apart(streams: Sequence[Array]) -> tuple[None, tuple[Array, ...]]:
    """Give a new seed to each stream that equals an earlier one, and would repeat its noise."""
    seen, apart = set(), []
    for number, stream in enumerate(streams):
        seed, calls = stream.tolist()
        is_repeat = (seed, calls) in seen
        apart.append(np.array([stream_seed([seed, calls, number]), calls]) if is_repeat else stream)
        seen.add((seed, calls))
    return None, tuple(apart)


class PartSpec(NamedTuple):
    """What the host knows of one part of an action. `limits` are those of its head's settings."""

    field: Field
    noise: Noise
    limits: tuple[Limit, ...]


class NoiseSource:
    """The host's side of a call to an Actor: it checks the heads' inputs, and gives their noise."""

    def __init__(self, parts: Sequence[PartSpec], rank: int) -> None:
        self.parts, self._rank = parts, rank
        # The noise that was made ahead for a seed and a batch shape: its calls, and each part's.
        self._ahead: dict[tuple[int, Shape], tuple[range, list[Array]]] = {}

    def __reduce__(self) -> tuple[type, tuple[Sequence[PartSpec], int]]:
        return NoiseSource, (self.parts, self._rank)

    def draw(self, values: Sequence[Array], asked: Sequence[Asked]) -> tuple[Nest, tuple[Array]]:
        """`values` holds the stream, whose next value comes with the result."""
        for part, (output, mask, _) in zip(self.parts, asked, strict=True):
            check_output(part.field, output, mask)
        self.check_settings([settings for _, _, settings in asked])
        return self.noise(values[0], 0, output.shape[:-1]), (advanced(values[0], 1),)

    def check_settings(self, settings: Sequence[Sequence[Array]]) -> None:
        """Raise unless the Parameters of each part's head lie within their limits."""
        for part, values in zip(self.parts, settings, strict=True):
            for limit, value in zip(part.limits, values, strict=True):
                limit.check(value)

    def noise(self, stream: Array, later: int, batch_shape: Shape) -> tuple[Array, ...]:
        """Each part's noise for the call that comes `later` calls after the stream's next."""
        seed, call = position(stream, self._rank)
        calls, noises = self._block(seed, call + later, batch_shape)
        return tuple([noise[call + later - calls.start, ...] for noise in noises])

    def _block(self, seed: int, call: int, batch_shape: Shape) -> tuple[range, list[Array]]:
        """A block that holds this call. It doubles while calls of one shape follow each other."""
        calls, noises = self._ahead.get((seed, batch_shape), (range(0), []))
        if call in calls:
            return calls, noises
        rows = math.prod(batch_shape)
        values = max(1, rows * sum(math.prod(part.noise.shape) for part in self.parts))
        length = min(2 * len(calls), BLOCK // values) if call == calls.stop else 1
        calls = range(call, call + max(1, length))
        noises = [
            noise.draw(seed, calls, range(rows)).reshape(len(calls), *batch_shape, *noise.shape)
            for _, noise, _ in self.parts
        ]
        # An Actor mostly sees two shapes: the instances', and a training batch's.
        self._ahead = dict([*self._ahead.items()][-1:]) | {(seed, batch_shape): (calls, noises)}
        return calls, noises

    def preview(self, asked: Sequence[Asked]) -> tuple[Array, ...]:
        return self.blanks(asked[0][0].shape[:-1])

    def blanks(self, batch_shape: Shape) -> tuple[Array, ...]:
        return tuple(blank(batch_shape + part.noise.shape, np.float32) for part in self.parts)
