"""Flattening, scaling and clipping the values of one field, in graph operators."""

import functools
import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.order import in_float64_on_host
from mindspore_envs.bridge.tensors import MS_DTYPES, as_tensor
from mindspore_envs.core.arguments import check_memory
from mindspore_envs.spaces.field import Field, Shape

_ONE = Tensor(np.ones(()))


@ms.jit_class
class FieldOps:
    """`Space.flatten`, `scale` and `clip` for one field. Values may have any leading axes."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._shape, self._dtype = field.shape, MS_DTYPES[field.dtype]
        self._elements = math.prod(field.shape)
        self._is_one_hot = field.categories is not None
        self._width = field.width
        self._is_bounded = field.is_bounded
        self.is_float = field.dtype.kind == "f"

    def flatten(self, x: Any) -> Tensor:
        x = as_tensor(x)
        batch_shape = leading_shape(x.shape, self._shape)
        if len(self._shape) != 1:
            x = x.reshape(batch_shape + (self._elements,))
        if self._is_one_hot:
            _check_one_hot(batch_shape, self._width)
            x = x.astype(ms.int64)
            if self._shape:
                x = ops.gather(x, self._one_hot_elements, len(batch_shape))
            x = ops.equal(x, self._one_hot_values)
        return x.astype(ms.float32)

    def scale(self, x: Any) -> Tensor:
        _check_bounded(self._is_bounded)
        half_low, half_high = self._half_bounds
        x = as_tensor(x)
        leading_shape(x.shape, self._shape)
        # This form is exact at both ends, and does not overflow between wide bounds.
        if self.is_float:
            x = x.astype(self._dtype)
            return (1 - x) * half_low + (1 + x) * half_high
        x = _in_float64(x)
        below = on_cpu.multiply(on_cpu.subtract(_ONE, x), half_low)
        above = on_cpu.multiply(on_cpu.add(_ONE, x), half_high)
        return on_cpu.cast(on_cpu.rounded(on_cpu.add(below, above)), self._dtype)

    def clip(self, x: Any) -> Tensor:
        x = as_tensor(x)
        leading_shape(x.shape, self._shape)
        if not self.is_float and x.dtype in (ms.float16, ms.float32, ms.float64):
            low, high = self._float64_bounds
            x = on_cpu.minimum(on_cpu.maximum(on_cpu.rounded(_in_float64(x)), low), high)
            return on_cpu.cast(x, self._dtype)
        low, high = self._bounds
        return ops.minimum(ops.maximum(x.astype(low.dtype), low), high).astype(self._dtype)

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
        field = self._field
        dtype = field.dtype if self.is_float else np.int64
        return tuple(Tensor(bound.astype(dtype)) for bound in (field.low, field.high))

    @functools.cached_property
    def _float64_bounds(self) -> tuple[Tensor, ...]:
        field = self._field
        return tuple(Tensor(bound.astype(np.float64)) for bound in (field.low, field.high))

    @functools.cached_property
    def _half_bounds(self) -> tuple[Tensor, ...]:
        field = self._field
        dtype = field.dtype if self.is_float else np.float64
        return tuple(Tensor(np.asarray(bound / 2, dtype)) for bound in (field.low, field.high))


def _in_float64(x: Tensor) -> Tensor:
    """Return `x` as float64 on the CPU, without its gradient, to be rounded to integers.

    Float32 misses integers beyond 2**24, and integers have no gradient to take back to the device.
    """
    return in_float64_on_host(ops.stop_gradient(x))


@ops.constexpr
def _check_bounded(is_bounded: bool) -> bool:
    if not is_bounded:
        raise ValueError(
            "scale needs finite bounds, and this space is unbounded. Use the values as they are, "
            "or declare bounds."
        )
    return True


@ops.constexpr(check=False)
def _check_one_hot(batch_shape: Shape, width: int) -> bool:
    # The values to compare with, in int64, and the result in float32.
    needed = width * (8 + 4 * math.prod(batch_shape))
    check_memory(
        needed, f"One-hot vectors of width {width:,}", "Give the network the integers themselves."
    )
    return True


@ops.constexpr(check=False)
def leading_shape(shape: Shape, feature_shape: Shape) -> Shape:
    split = len(shape) - len(feature_shape)
    if split < 0 or tuple(shape[split:]) != feature_shape:
        raise ValueError(f"x must end in the space's feature shape {feature_shape}, got {shape}.")
    return tuple(shape[:split])
