"""Drawing batches from a Gymnasium space."""

import copy
import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from mindspore_envs.core.arguments import check_memory
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.core.seeds import set_words, words_of
from mindspore_envs.spaces.field import Field, GymSpace, Shape

# For each value: Gymnasium's bounds of a batch, and its draw in 64 bits.
_BYTES_TO_DRAW = 16


class Sampler:
    """Draws values of one field, with the axes `batch_shape` in front, from a stream of its own."""

    def __init__(self, field: Field, batch_shape: Shape) -> None:
        self._field = field
        self._batch_shape = batch_shape
        self._seed: int | None = None
        self.space = field.space
        # Where the last leading axis is of agents: the sampler of all their spaces together.
        self.whole: Sampler | None = None

    # Built at the first draw: a batched Box holds its bounds once for every row.
    @functools.cached_property
    def _row_space(self) -> GymSpace:
        space = copy.deepcopy(self._field.space)
        if isinstance(space, spaces.Box) and space.dtype == np.float64 != self._field.dtype:
            # A finite bound past the narrow type's range would make every draw overflow.
            largest = float(np.finfo(np.float32).max)
            for bound in (space.low, space.high):
                np.clip(bound, -largest, largest, bound, where=np.isfinite(bound))
        elif isinstance(space, spaces.Box) and space.dtype == np.int64:
            # Gymnasium adds one to the upper bound, which at the largest would wrap round.
            space.high[(space.high == np.iinfo(np.int64).max) & (space.low < space.high)] -= 1
        space.seed(self._seed)
        return space

    @functools.cached_property
    def _batch_space(self) -> GymSpace:
        self._check_size()
        space = batch_space(self._row_space, math.prod(self._batch_shape))
        space.seed(int(self._row_space.np_random.integers(2**62)))
        return space

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array]:
        """The bounds, rounded inwards where narrowing moved them out and a value lies between."""
        field, space = self._field, self._field.space
        if not isinstance(space, spaces.Box) or field.dtype.kind != "f":
            return field.low, field.high
        low = np.where(field.low < space.low, np.nextafter(field.low, field.high), field.low)
        high = np.where(field.high > space.high, np.nextafter(field.high, field.low), field.high)
        return np.where(low <= high, low, field.low), np.where(low <= high, high, field.high)

    def _check_size(self) -> None:
        needed = math.prod(self._batch_shape + self._field.shape) * _BYTES_TO_DRAW
        check_memory(needed, "A sample of this space", "Lower its batch_shape.")

    def seed(self, seed: int | None) -> None:
        self._seed = seed
        if self.whole:
            self.whole.seed(seed)
        vars(self).pop("_row_space", None)
        vars(self).pop("_batch_space", None)

    def get_state(self) -> Array:
        """Return the generators' states, as two rows for each sampler.

        The second row is zeros until the sampler has drawn a whole batch.
        """
        batch = vars(self).get("_batch_space")
        own = words_of(self._row_space.np_random)
        rows = [own, np.zeros_like(own) if batch is None else words_of(batch.np_random)]
        return np.array([*rows, *(self.whole.get_state() if self.whole else ())])

    def set_state(self, words: Array) -> None:
        if words[1].any():
            set_words(self._batch_space.np_random, words[1])
        else:
            vars(self).pop("_batch_space", None)
        set_words(self._row_space.np_random, words[0])
        if self.whole:
            self.whole.set_state(words[2:])

    def preview(self, mask: Any = None) -> Array:
        field = self._field
        self._check_size()
        if mask is not None:
            if not field.is_discrete:
                raise ValueError(f"A mask needs a discrete space, and this is {field.space}.")
            expected = (*self._batch_shape, field.width)
            if np.shape(mask) != expected:
                raise ValueError(f"mask must have shape {expected}, got {np.shape(mask)}.")
        return blank(self._batch_shape + field.shape, field.dtype)

    def sample(self, mask: Any = None) -> Array:
        field = self._field
        if mask is None and self.whole:
            drawn: Any = self.whole.sample()
        elif mask is None:
            drawn = (self._batch_space if self._batch_shape else self._row_space).sample()
        elif isinstance(field.space, spaces.Discrete):
            self.preview(mask)
            # Gymnasium's draws a row at a time, and a compiled game has thousands.
            lots = (1 - self._row_space.np_random.random(np.shape(mask))) * np.not_equal(mask, 0)
            drawn = field.low + lots.argmax(-1)
        else:
            self.preview(mask)
            rows = np.reshape(mask, (-1, field.width))
            drawn = [self._row_space.sample(mask=field.split_mask(row)) for row in rows]
        drawn = np.asarray(drawn, field.dtype).reshape(self._batch_shape + field.shape)
        return np.asarray(np.clip(drawn, *self._limits))
