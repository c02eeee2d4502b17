"""`Space.scale` and `Space.clip` for one field, in NumPy."""

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Field


class Bounds:
    def __init__(self, field: Field) -> None:
        self._dtype, self._is_float = field.dtype, field.dtype.kind == "f"
        exact = field.dtype if self._is_float else np.float64
        self._low, self._high = field.low.astype(exact), field.high.astype(exact)
        self._half_low = np.asarray(self._low / 2, exact)
        self._half_high = np.asarray(self._high / 2, exact)
        self._is_unit = bool((self._low == -1).all() and (self._high == 1).all())

    def scale(self, x: Array) -> Array:
        x = x.astype(self._low.dtype, copy=False)
        return x if self._is_unit else (1 - x) * self._half_low + (1 + x) * self._half_high

    def clip(self, x: Array) -> Array:
        x = np.minimum(np.maximum(x, self._low), self._high)
        return (x if self._is_float else np.rint(x)).astype(self._dtype, copy=False)
