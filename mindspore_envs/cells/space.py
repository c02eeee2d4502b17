"""A MindSpore view of a Gymnasium space."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.batch.options import derived_seed
from mindspore_envs.bridge.function import (
    MS_DTYPES,
    HostFunction,
    as_variable,
    to_numpy,
    wait_for_graphs,
)
from mindspore_envs.bridge.outline import joined
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.layout import GymSpace, Layout, Shape, parts_of, space_of
from mindspore_envs.spaces.sampler import Sampler


@ms.jit_class
class Space:
    """The shapes, dtypes and bounds of a Gymnasium space, with a batch shape in front.

    Box, Discrete, MultiDiscrete, MultiBinary, and Dict and Tuple of them. For a nested space,
    `shape`, `feature_shape`, the dtypes and each end of `boundary` are nests too, and `space[key]`
    is a part.

    Args:
        gymnasium_space: The space of one row.
        batch_shape: The leading axes.
        narrow: Present float64 as float32, and int64 as int32 where the bounds fit.

    Attributes:
        shape: `batch_shape + feature_shape`.
        feature_shape: The shape of one row.
        batch_shape: The leading axes.
        size: The width of `flatten`'s result.
        num_values: The width of a policy head: `n` for Discrete, the sum of `nvec` for
            MultiDiscrete, the element count for Box and MultiBinary, the sum over nested parts.
        is_discrete: Whether no part is a Box.
        np_dtype: The NumPy dtype of the values.
        ms_dtype: The MindSpore dtype of the values.
        boundary: `(low, high)` as NumPy arrays, both inclusive.
        gymnasium: The underlying space.
    """

    def __init__(
        self, gymnasium_space: GymSpace, batch_shape: Iterable[int] = (), *, narrow: bool = True
    ) -> None:
        lengths = batch_shape if isinstance(batch_shape, Iterable) else (batch_shape,)
        self.batch_shape = tuple(whole_number("batch_shape", length) for length in lengths)
        self.gymnasium = gymnasium_space
        self._narrow = narrow
        layout = Layout(gymnasium_space, "space", narrow)
        parts = parts_of(gymnasium_space)
        if parts is None:
            self._describe_field(layout)
        else:
            self._describe_parts(
                map_leaves(lambda part: Space(part, self.batch_shape, narrow=narrow), parts)
            )

    @staticmethod
    def _of_parts(parts: Nest, batch_shape: Shape) -> "Space":
        """A nested space whose parts are built already, and may differ in their batch shapes."""
        space = Space.__new__(Space)
        space.batch_shape = batch_shape
        space.gymnasium = space_of(map_leaves(lambda part: part.gymnasium, parts))
        space._describe_parts(parts)
        space._narrow = all(part._narrow for part in space._parts)
        return space

    def _describe_field(self, layout: Layout) -> None:
        self._field = field = layout.fields[0]
        self._keys: tuple[Any, ...] = ()
        self._parts: tuple[Space, ...] = ()
        self._is_dict = False
        self._is_one_hot = field.categories is not None
        self._is_float = field.dtype.kind == "f"
        self._is_bounded = field.is_bounded
        self._elements = math.prod(field.shape)
        self.feature_shape: Nest = field.shape
        self.shape: Nest = self.batch_shape + field.shape
        self.np_dtype: Nest = field.dtype
        self.ms_dtype: Nest = MS_DTYPES[field.dtype]
        self.boundary: tuple[Nest, Nest] = (field.low, field.high)
        self.is_discrete = field.is_discrete
        self.size = self.num_values = field.width
        self._sampler = Sampler(field, self.batch_shape)
        self._sample = HostFunction(self._sampler.sample, self._sampler.preview)

    def _describe_parts(self, parts: Nest) -> None:
        self._is_dict = isinstance(parts, dict)
        self._keys = tuple(parts if self._is_dict else range(len(parts)))
        self._parts = tuple(parts[key] for key in self._keys)
        for name in ("feature_shape", "shape", "np_dtype", "ms_dtype"):
            setattr(self, name, self._joined(tuple(getattr(part, name) for part in self._parts)))
        lows, highs = zip(*(part.boundary for part in self._parts), strict=True)
        self.boundary = (self._joined(lows), self._joined(highs))
        self.is_discrete = all(part.is_discrete for part in self._parts)
        self.size = self.num_values = sum(part.size for part in self._parts)
        # Where only some parts have an agent axis, its length: `flatten` gives each agent the rest.
        longest = max((part.batch_shape for part in self._parts), key=len)
        self._agents = longest[-1] if len(longest) > len(self.batch_shape) else 0

    def _whole(self, name: str) -> tuple[Layout, list[Shape]]:
        """The layout of one row under this name, and the axes that stand before each field."""
        leads = [leaf.batch_shape for leaf in self._leaves().values()]
        return Layout(self.gymnasium, name, self._narrow), leads

    def _leaves(self) -> dict[tuple[Any, ...], "Space"]:
        """The parts that have no parts, in order, by the keys that lead to them."""
        if not self._parts:
            return {(): self}
        parts = zip(self._keys, self._parts, strict=True)
        return {(key, *path): leaf for key, part in parts for path, leaf in part._leaves().items()}

    def _with_leaves(self, replacements: Iterable[GymSpace | None]) -> "Space":
        """A copy with a new space for each leaf, or the old one for `None`."""
        remaining = iter(replacements)
        if self._parts:
            parts = tuple([part._with_leaves(remaining) for part in self._parts])
            return Space._of_parts(self._joined(parts), self.batch_shape)
        new = next(remaining)
        return self if new is None else Space(new, self.batch_shape, narrow=self._narrow)

    def _joined(self, values: tuple[Nest, ...]) -> Nest:
        if self._is_dict:
            return {self._keys[index]: values[index] for index in range(len(values))}
        return values

    def _in_order(self, x: Nest) -> Nest:
        """`x` with its dicts in this space's order, after a check of its shapes."""
        if not self._parts:
            x = _as_tensor(x)
            _check_shape(x.shape, self.shape)
            return x.astype(self.ms_dtype)
        ordered: tuple[Nest, ...] = ()
        for index in range(len(self._parts)):
            ordered = joined(ordered, (self._parts[index]._in_order(x[self._keys[index]]),))
        return self._joined(ordered)

    def __getitem__(self, key: str | int) -> "Space":
        return self._parts[_position(self._keys, key)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and all(
            getattr(self, name) == getattr(other, name)
            for name in ("gymnasium", "shape", "np_dtype")
        )

    def __hash__(self) -> int:
        return hash((self.batch_shape, self.size))

    def __repr__(self) -> str:
        return f"Space({self.gymnasium}, batch_shape={self.batch_shape})"

    def seed(self, seed: int | None = None) -> None:
        """Restart the stream that `sample` draws from, in graphs already compiled too."""
        wait_for_graphs()
        seed = None if seed is None else whole_number("seed", seed, least=0)
        if not self._parts:
            self._sampler.seed(seed)
        for index, part in enumerate(self._parts):
            part.seed(None if seed is None else derived_seed(seed, index))

    def sample(self, mask: Nest = None) -> Nest:
        """Tensors that `step` takes as they are; fresh at every call, in a graph too.

        Args:
            mask: For a discrete space, flags of shape `batch_shape + (num_values,)` that say what
                may be drawn. For a nested space, a nest of those and `None`.
        """
        if not self._parts:
            return self._sample(mask)
        samples: tuple[Nest, ...] = ()
        for index in range(len(self._parts)):
            part_mask = None if mask is None else mask[self._keys[index]]
            samples = joined(samples, (self._parts[index].sample(part_mask),))
        return as_variable(self._joined(samples))

    def contains(self, x: Nest) -> bool:
        """Whether `x` has this space's shape and every row lies in it. From Python only."""
        layout, leads = self._whole("x")
        try:
            parts = zip(layout.fields, layout.split(map_leaves(to_numpy, x)), leads, strict=True)
            arrays = [field.cast(field.check_form(part, lead)) for field, part, lead in parts]
        except (ValueError, TypeError):
            return False
        # The bounds are narrowed as the values are, so a value on a float64 bound stays inside.
        return all(
            bool(np.all((array >= field.low) & (array <= field.high)))
            for field, array in zip(layout.fields, arrays, strict=True)
        )

    def flatten(self, x: Nest) -> Tensor:
        """A float32 vector of width `size` for each row, whatever the leading axes of `x`.

        Discrete and MultiDiscrete values are one-hot, and nested parts are joined in order.
        """
        if self._parts:
            vectors: tuple[Tensor, ...] = ()
            for index in range(len(self._parts)):
                vector = self._parts[index].flatten(x[self._keys[index]])
                if self._agents and self._parts[index].batch_shape == self.batch_shape:
                    shape = vector.shape[:-1] + (self._agents, vector.shape[-1])
                    vector = vector.expand_dims(-2).broadcast_to(shape)
                vectors = joined(vectors, (vector,))
            return ops.cat(vectors, -1)
        x = _as_tensor(x)
        lead = _leading_shape(x.shape, self.feature_shape)
        if len(self.feature_shape) != 1:
            x = x.reshape(lead + (self._elements,))
        if self._is_one_hot:
            x = x.astype(ms.int64)
            if self.feature_shape:
                x = ops.gather(x, self._one_hot_elements, len(lead))
            x = ops.equal(x, self._one_hot_values)
        return x.astype(ms.float32)

    def scale(self, x: Nest) -> Nest:
        """Map [-1, 1] linearly onto the bounds, rounding for an integer space. It does not clip."""
        if self._parts:
            scaled: tuple[Nest, ...] = ()
            for index in range(len(self._parts)):
                scaled = joined(scaled, (self._parts[index].scale(x[self._keys[index]]),))
            return self._joined(scaled)
        _check_bounded(self._is_bounded)
        half_low, half_high = self._half_bounds
        x = _as_tensor(x).astype(half_low.dtype)
        _leading_shape(x.shape, self.feature_shape)
        # This form is exact at both ends, and does not overflow between wide bounds.
        x = (1 - x) * half_low + (1 + x) * half_high
        return (x if self._is_float else ops.round(x)).astype(self.ms_dtype)

    def clip(self, x: Nest) -> Nest:
        """Move each value to the nearest one within the bounds, in the space's dtype."""
        if self._parts:
            clipped: tuple[Nest, ...] = ()
            for index in range(len(self._parts)):
                clipped = joined(clipped, (self._parts[index].clip(x[self._keys[index]]),))
            return self._joined(clipped)
        low, high = self._bounds
        x = _as_tensor(x)
        _leading_shape(x.shape, self.feature_shape)
        if not self._is_float and x.dtype in (ms.float16, ms.float32, ms.float64):
            x, low, high = (
                ops.round(x.astype(ms.float64)),
                low.astype(ms.float64),
                high.astype(ms.float64),
            )
        return ops.minimum(ops.maximum(x.astype(low.dtype), low), high).astype(self.ms_dtype)

    # The compiler evaluates a cached property in Python, and takes its value as a constant.
    @functools.cached_property
    def _one_hot_elements(self) -> Tensor:
        counts: Any = self._field.categories
        return Tensor(np.repeat(np.arange(len(counts)), counts))

    @functools.cached_property
    def _one_hot_values(self) -> Tensor:
        ends = zip(self._field.low.ravel().tolist(), self._field.high.ravel().tolist(), strict=True)
        return Tensor(np.concatenate([np.arange(low, high + 1) for low, high in ends]))

    @functools.cached_property
    def _bounds(self) -> tuple[Tensor, ...]:
        dtype = self.np_dtype if self._is_float else np.int64
        return tuple(Tensor(bound.astype(dtype)) for bound in self.boundary)

    @functools.cached_property
    def _half_bounds(self) -> tuple[Tensor, ...]:
        dtype = self.np_dtype if self._is_float else np.float64
        return tuple(Tensor(np.asarray(bound / 2, dtype)) for bound in self.boundary)


@ops.constexpr
def _check_bounded(is_bounded: bool) -> bool:
    if not is_bounded:
        raise ValueError(
            "scale needs finite bounds, and this space is unbounded. Use the values as they are, "
            "or declare bounds."
        )
    return True


def _as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(x)


@ops.constexpr
def _position(keys: tuple[Any, ...], key: Any) -> int:
    if key not in keys:
        kind = IndexError if isinstance(key, int) and keys[:1] == (0,) else KeyError
        raise kind(f"This space has no part {key!r}. Its parts are {list(keys)}.")
    return keys.index(key)


@ops.constexpr(check=False)
def _leading_shape(shape: Shape, feature_shape: Shape) -> Shape:
    split = len(shape) - len(feature_shape)
    if split < 0 or tuple(shape[split:]) != feature_shape:
        raise ValueError(f"x must end in the space's feature shape {feature_shape}, got {shape}.")
    return tuple(shape[:split])


@ops.constexpr(check=False)
def _check_shape(shape: Shape, expected: Shape) -> bool:
    if tuple(shape) != expected:
        raise ValueError(
            f"observation must have shape {expected}, got {shape}. Take it from reset."
        )
    return True
