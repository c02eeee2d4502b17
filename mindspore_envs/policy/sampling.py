"""An Actor's stream of noise, and one call's share of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.policy.noise import Noise
from mindspore_envs.policy.soundness import Limit, check_output
from mindspore_envs.spaces.field import Field, Shape

# What a draw is given for one part of the action: the network's output, the mask or `None`, and the
# head's settings.
Asked = tuple[Array, Array | None, Sequence[Array]]

# Noise is made for up to this many values at once, across calls: enough to hide NumPy's cost for
# each of its own calls, and few enough to stay in the cache.
BLOCK = 2**16
# Any large odd number will do, since the noise scrambles its seed.
_RANK_STRIDE = 0xD1B54A32D192ED03


def stream_seed(entropy: int | list[int]) -> int:
    """Return a stream's seed, which is unrelated to that from any other `entropy`."""
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]) >> 1


def advanced(stream: Array, calls: int) -> Array:
    """Return a stream after this many more calls. A *stream* is `[seed, calls so far]`."""
    later = stream.copy()
    later[1] += calls
    return later


def position(stream: Array, rank: int) -> tuple[int, int]:
    """Return the seed with which this rank draws from a stream, and the calls so far.

    Ranks hold equal streams, and must draw unrelated noise.
    """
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
    """What the host knows of one part of an action. `limits` bound its head's settings."""

    field: Field
    noise: Noise
    limits: tuple[Limit, ...]


class NoiseAhead:
    """A cache of one part's noise for some rows.

    While each request follows the last, it makes the noise ever further ahead.
    """

    def __init__(self, noise: Noise, rows: range) -> None:
        self._noise, self._rows = noise, rows
        self._most_calls = BLOCK // max(1, len(rows) * math.prod(noise.shape))
        self._seed, self._calls = -1, range(0)

    def draw(self, seed: int, calls: range) -> Array:
        """Return what `Noise.draw` does, as a view that the caller must not write to."""
        made = self._calls if seed == self._seed else range(0)
        if calls.start < made.start or calls.stop > made.stop:
            length = min(2 * len(made), self._most_calls) if calls.start == made.stop else 0
            made = range(calls.start, calls.start + len(calls) * max(1, length // len(calls)))
            values = self._noise.draw(seed, made, self._rows)
            self._seed, self._calls, self._values = seed, made, values
        return self._values[calls.start - made.start : calls.stop - made.start]


class NoiseSource:
    """The host's side of a call to an Actor: it checks the heads' inputs, and gives their noise."""

    def __init__(self, parts: Sequence[PartSpec], rank: int) -> None:
        self.parts, self._rank = parts, rank
        self._ahead: dict[tuple[int, Shape], list[NoiseAhead]] = {}

    def __reduce__(self) -> tuple[type, tuple[Sequence[PartSpec], int]]:
        return NoiseSource, (self.parts, self._rank)

    def draw(self, values: Sequence[Array], asked: Sequence[Asked]) -> tuple[Nest, tuple[Array]]:
        """Check the heads' inputs, and return their noise and the next stream.

        `values` holds the present stream.
        """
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
        """Return each part's noise for the call that is `later` calls after the stream's next."""
        seed, call = position(stream, self._rank)
        calls, key = range(call + later, call + later + 1), (seed, batch_shape)
        if (ahead := self._ahead.get(key)) is None:
            ahead = [NoiseAhead(part.noise, range(math.prod(batch_shape))) for part in self.parts]
            # An Actor mostly sees two shapes: the instances', and a training batch's.
            self._ahead = dict([*self._ahead.items()][-1:]) | {key: ahead}
        noises = [each.draw(seed, calls) for each in ahead]
        return tuple([noise.reshape(batch_shape + noise.shape[2:]) for noise in noises])

    def preview(self, asked: Sequence[Asked]) -> tuple[Array, ...]:
        return self.blanks(asked[0][0].shape[:-1])

    def blanks(self, batch_shape: Shape) -> tuple[Array, ...]:
        return tuple(blank(batch_shape + part.noise.shape, np.float32) for part in self.parts)
