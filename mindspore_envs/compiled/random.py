"""One instance's random numbers. The same lines run compiled and uncompiled."""

import math
from typing import Any

import numpy as np

from mindspore_envs.compiled.random_arguments import (
    as_dtype,
    as_word,
    bounds,
    limits_of,
    population,
    reals,
    shape_of,
)
from mindspore_envs.core.nests import Array

# SplitMix64 (Steele, Lea and Flood): one word of state, and no branch.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ONE = np.uint64(1)


def scramble(word: Any) -> Any:
    word = (word ^ (word >> np.uint64(30))) * _MULTIPLIERS[0]
    word = (word ^ (word >> np.uint64(27))) * _MULTIPLIERS[1]
    return word ^ (word >> np.uint64(31))


class Random:
    """The `rng` that a compiled environment's methods are handed: one instance's own random stream.

    The library builds it. Its methods take the arguments of `numpy.random.Generator`'s, and raise
    the same errors, but draw other numbers. Bounds and scales may be arrays, which are broadcast,
    and each element gets a draw of its own. A seed gives the same draws at any batch size or number
    of threads.

    Example:
        >>> class Wide(envs.CartPole):
        ...     def reset(self, state, rng):
        ...         state.position = rng.uniform(-1.0, 1.0)
        >>> few, many = (make(Wide(jit=False), size, seed=0).reset() for size in (2, 5))
        >>> few.tolist() == many[:2].tolist()
        True
    """

    stream: np.uint64

    def random(self, size: Any = None) -> Any:
        """Draw evenly from [0, 1).

        Args:
            size: The shape of the result, as an integer or a tuple.

        Returns:
            A float, or with `size` a float64 array of that shape.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.random(2).round(2))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [0.88 0.43]
        """
        if size is None:
            return self._unit()
        return self._uniforms(0.0, 1.0, shape_of(size, 0, 0))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Draw evenly from [low, high).

        Args:
            low: The lower bound: a number or an array.
            high: The upper bound: a number or an array.
            size: The shape of the result, as an integer or a tuple. By default it is the broadcast
                shape of the other arguments.

        Returns:
            A float64 array of that shape, or a float if both bounds are numbers and there is no
            `size`.

        Raises:
            ValueError: `high` is below `low`.
            OverflowError: The range is not finite.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.uniform(0.0, np.array([1.0, 100.0])).round(2))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [ 0.88 43.15]
        """
        return self._uniforms(reals(low), reals(high), shape_of(size, low, high))

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """Draw integers evenly from [low, high), or from [0, low) if there is no `high`.

        Args:
            low: The least value: an integer or an array. Without `high`, it is the upper bound.
            high: The upper bound: an integer or an array.
            size: The shape of the result, as an integer or a tuple. By default it is the broadcast
                shape of the other arguments.
            dtype: The NumPy type of the result.
            endpoint: Whether the upper bound may be drawn too.

        Returns:
            An array of that shape and `dtype`, or one integer if the bounds are numbers and there
            is no `size`.

        Raises:
            ValueError: The range is empty, or `dtype` cannot hold it.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.integers(1, 6, size=4, endpoint=True))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [6 3 1 6]
        """
        if high is None:
            return self._integers(0, bounds(low), shape_of(size, 0, low), dtype, endpoint)
        return self._integers(bounds(low), bounds(high), shape_of(size, low, high), dtype, endpoint)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw from a normal distribution.

        Args:
            loc: The mean: a number or an array.
            scale: The standard deviation: a number or an array.
            size: The shape of the result, as an integer or a tuple. By default it is the broadcast
                shape of the other arguments.

        Returns:
            A float64 array of that shape, or a float if both are numbers and there is no `size`.

        Raises:
            ValueError: `scale` is negative.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.normal(10.0, 0.5, size=2).round(2))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [ 9.06 10.11]
        """
        return self._normals(reals(loc), reals(scale), shape_of(size, loc, scale))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw from an exponential distribution.

        Args:
            scale: The mean: a number or an array.
            size: The shape of the result, as an integer or a tuple. By default it is the shape of
                `scale`.

        Returns:
            A float64 array of that shape, or a float if `scale` is a number and there is no `size`.

        Raises:
            ValueError: `scale` is negative.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.exponential(2.0, size=2).round(2))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [4.3  1.13]
        """
        return self._exponentials(reals(scale), shape_of(size, scale, 0))

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """Draw from some items.

        Args:
            a: The items, as a tuple or along the first axis of an array. An integer stands for all
                the integers below it.
            size: How many to draw, as an integer or a shape. By default, one is drawn.
            replace: Whether an item may be drawn twice.
            p: Each item's chance. By default, all are equal.

        Returns:
            One item, or with `size` an array of that shape followed by the shape of an item.

        Raises:
            ValueError: There are too few items, or `p` is not a distribution over them.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.choice((10, 20, 30), size=2, replace=False), rng.choice(5))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [30 20] 0
        """
        items = population(a)
        if size is None:
            return items[self._draw_index(len(items), p)]
        indices = np.empty(shape_of(size, 0, 0), np.int64)
        self._fill_indices(indices.reshape(-1), len(items), replace, p)
        return items[indices.reshape(-1)].reshape(indices.shape + items.shape[1:])

    def permutation(self, x: Any) -> Array:
        """Put some items in a random order, in a new array.

        Args:
            x: The items, as a tuple or along the first axis of an array. An integer stands for all
                the integers below it.

        Returns:
            An array with the items' shape and dtype, which is int64 for an integer `x`.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         print(rng.permutation(5))
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [2 3 0 1 4]
        """
        items = population(x)
        return items[self._order(len(items))]

    def shuffle(self, x: Any) -> None:
        """Put an array or a list in a random order, in place.

        Args:
            x: The array or list. An array is shuffled along its first axis.

        Example:
            >>> class Demo(envs.CartPole):
            ...     def reset(self, state, rng):
            ...         deck = np.arange(5)
            ...         rng.shuffle(deck)
            ...         print(deck)
            >>> _ = make(Demo(jit=False), seed=0).reset()
            [2 3 0 1 4]
        """
        before = x.copy()
        for index, origin in enumerate(self._order(len(x))):
            x[index] = before[origin]

    def _unit(self) -> float:
        self.stream = self.stream + _INCREMENT
        return float(np.int64(scramble(self.stream) >> np.uint64(11))) * 2.0**-53

    # Each of the next four draws one number if `shape` is None. numba compiles only that branch.

    def _uniforms(self, low: Any, high: Any, shape: Any) -> Any:
        if shape is None:
            return self._uniform(low, high)
        values = np.empty(shape)
        lows, highs = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
        for index in np.ndindex(shape):
            values[index] = self._uniform(lows[index], highs[index])
        return values

    def _integers(self, low: Any, high: Any, shape: Any, dtype: Any, endpoint: bool) -> Any:
        if shape is None:
            return self._integer(low, high, dtype, endpoint)
        values = np.full(shape, as_dtype(_ONE, dtype))
        lows, highs = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
        for index in np.ndindex(shape):
            values[index] = self._integer(lows[index], highs[index], dtype, endpoint)
        return values

    def _normals(self, loc: Any, scale: Any, shape: Any) -> Any:
        if shape is None:
            return self._normal(loc, scale)
        values = np.empty(shape)
        locs, scales = np.broadcast_to(loc, shape), np.broadcast_to(scale, shape)
        for index in np.ndindex(shape):
            values[index] = self._normal(locs[index], scales[index])
        return values

    def _exponentials(self, scale: Any, shape: Any) -> Any:
        if shape is None:
            return self._exponential(scale)
        values, scales = np.empty(shape), np.broadcast_to(scale, shape)
        for index in np.ndindex(shape):
            values[index] = self._exponential(scales[index])
        return values

    def _uniform(self, low: float, high: float) -> float:
        if not math.isfinite(high - low):
            raise OverflowError("rng.uniform needs a finite range.")
        if high < low:
            raise ValueError("rng.uniform needs low <= high.")
        return low + (high - low) * self._unit()

    def _integer(self, low: Any, high: Any, dtype: Any, endpoint: bool) -> Any:
        if low > high or (low == high and not endpoint):
            raise ValueError("rng.integers needs low < high, or low <= high with endpoint=True.")
        # Unsigned words hold the width of any range.
        first, last = as_word(low), as_word(high) - np.uint64(not endpoint)
        least, most = limits_of(dtype)
        if low < least or (high > 0 and (last > most or high > 2.0**64)):
            raise ValueError("The bounds of rng.integers must fit its dtype.")
        width = 2.0**64 if last - first + _ONE == 0 else float(last - first + _ONE)
        return as_dtype(first + np.uint64(width * self._unit()), dtype)

    def _normal(self, loc: float, scale: float) -> float:
        if scale < 0:
            raise ValueError("rng.normal needs scale >= 0.")
        radius = math.sqrt(-2.0 * math.log(1.0 - self._unit()))
        return loc + scale * radius * math.cos(math.tau * self._unit())

    def _exponential(self, scale: float) -> float:
        if scale < 0:
            raise ValueError("rng.exponential needs scale >= 0.")
        return scale * -math.log1p(-self._unit())

    def _below(self, count: int) -> int:
        if not count:
            raise ValueError("rng.choice needs at least one option.")
        return int(count * self._unit())

    def _weighted(self, ends: Array) -> Any:
        return np.searchsorted(ends, self._unit() * ends[-1], side="right")

    def _draw_index(self, count: int, p: Any) -> Any:
        if p is None:
            return self._below(count)
        return self._weighted(np.cumsum(_chances(p, count)))

    def _fill_indices(self, indices: Array, count: int, replace: bool, p: Any) -> None:
        if not replace and len(indices) > count:
            raise ValueError("With replace=False, rng.choice cannot draw more than there are.")
        if p is None:
            unused = np.arange(0 if replace else count)
            for at in range(len(indices)):
                if replace:
                    indices[at] = self._below(count)
                else:
                    other = at + self._below(count - at)
                    indices[at], unused[other] = unused[other], unused[at]
            return
        chances = _chances(p, count).astype(np.float64)
        if not replace and len(indices) > np.count_nonzero(chances):
            raise ValueError("With replace=False, rng.choice needs enough chances above 0.")
        ends = np.cumsum(chances)
        for at in range(len(indices)):
            indices[at] = self._weighted(ends)
            if not replace:
                chances[indices[at]] = 0
                ends = np.cumsum(chances)

    def _order(self, count: int) -> Array:
        order = np.arange(count)
        for last in range(count - 1, 0, -1):
            other = self._below(last + 1)
            order[last], order[other] = order[other], order[last]
        return order


def _chances(p: Any, count: int) -> Array:
    chances = np.asarray(p)
    is_whole = chances.ndim == 1 and chances.size == count and abs(chances.sum() - 1) < 1e-5
    if not is_whole or chances.min() < 0:
        raise ValueError("rng.choice needs a chance for each option, and they must sum to 1.")
    return chances
