"""One leaf of a Gymnasium space as a typed array, and the checks of a value against it."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.core.errors import Misfit
from mindspore_envs.core.nests import Array

GymSpace = gymnasium.Space[Any]
Shape = tuple[int, ...]

_FLOAT32 = np.finfo(np.float32)
_FLOAT32_SQUARED = float(_FLOAT32.max) ** 2
_INT32 = np.iinfo(np.int32)


class Field:
    """One leaf of a space: a typed array of fixed shape.

    `categories` holds, for values that are one-hot encoded, how many each element can take.
    """

    def __init__(self, space: GymSpace, name: str, narrow: bool) -> None:
        self.space = space
        self.name = name
        self.categories: Array | None = None
        low: Any
        high: Any
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = 0, 1
        elif isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = space.start, space.start + (counts - 1)
            self.categories = np.ravel(counts).astype(np.int64)
        else:
            raise TypeError(_no_tensor_form(space, name))
        self.is_discrete = not isinstance(space, spaces.Box)
        self.shape: Shape = tuple(int(length) for length in space.shape or ())
        if 0 in self.shape:
            raise ValueError(f"{name} has the empty shape {self.shape}. Leave it out of the space.")
        self.source_dtype = np.dtype(space.dtype)
        self.dtype = _narrowed(self.source_dtype, low, high) if narrow else self.source_dtype
        with np.errstate(over="ignore"):  # The largest float64 is a common way to say unbounded.
            self.low = np.broadcast_to(np.asarray(low).astype(self.dtype), self.shape)
            self.high = np.broadcast_to(np.asarray(high).astype(self.dtype), self.shape)
        self.width = (
            math.prod(self.shape) if self.categories is None else int(self.categories.sum())
        )
        self.is_bounded = bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())
        # Others write a huge number where they mean no bound, and [-1, 1] must not map onto that.
        self.has_real_bounds = self.is_bounded and all(
            np.abs(bound, dtype=np.float64).max() < _least_pretended(self.source_dtype)
            for bound in (self.low, self.high)
        )
        self.is_narrowed_float = self.dtype == np.float32 and self.source_dtype == np.float64
        # Values in this range are legal for every element, which spares comparing each.
        self._common_range = (self.low.max().item(), self.high.min().item())

    def check_form(self, value: Any, batch_shape: Shape, exact_kind: bool = True) -> Array:
        """Return `value` as an array, after the checks that need only its shape and dtype."""
        if type(value) is np.ndarray and (value.shape, value.dtype) == (
            batch_shape + self.shape,
            self.dtype,
        ):
            return value
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise Misfit(
                f"{self.name} must have shape {batch_shape + self.shape}: {error}"
            ) from None
        kind = array.dtype.kind
        if kind not in "biuf":
            problem = f"{self.name} must be numbers, got {type(value).__name__} {value!r:.60}."
            raise TypeError(problem) if exact_kind else Misfit(problem)
        if array.shape != batch_shape + self.shape:
            raise Misfit(
                f"{self.name} must have shape {batch_shape + self.shape}, got {array.shape}."
                + (" Reshape it to match the space." if exact_kind else "")
            )
        if exact_kind and kind == "f" and self.dtype.kind != "f":
            raise TypeError(
                f"{self.name} must be integers for {self.space}, got {array.dtype}. "
                "Choose with argmax or by sampling, or cast it."
            )
        return array

    def cast(self, array: Array) -> Array:
        """Return `array` in this field's dtype, or raise `Misfit` if a value would not survive."""
        if array.dtype == self.dtype:
            return array
        with np.errstate(over="ignore", invalid="ignore"):
            result = array.astype(self.dtype)
        lost = np.isinf(result) & np.isfinite(array) if self.dtype.kind == "f" else result != array
        if lost.any():
            hint = " (narrow=False keeps 64 bits)" if self.dtype != self.source_dtype else ""
            raise Misfit(
                f"{self.name} holds {array[lost].flat[0]}, which "
                f"{self.dtype} cannot represent{hint}."
            )
        return result

    def check_action(self, value: Any, batch_shape: Shape) -> Array:
        """Check that an action is safe for a simulator. The result fits this field's dtype."""
        array = self.check_form(value, batch_shape)
        if self.is_discrete:
            # `min` and `max` take several times as long to start.
            least, most = array.item(array.argmin()), array.item(array.argmax())
            if least < self._common_range[0] or most > self._common_range[1]:
                self._refuse_any(
                    array, (array < self.low) | (array > self.high), f"lie in {self.space}"
                )
            return array
        if array.dtype.kind == "f" and math.isnan(np.vdot(array, array)):
            self._refuse_any(array, np.isnan(array), "not be NaN")
        return self.cast(array)

    def _refuse_any(self, array: Array, wrong: Array, rule: str) -> None:
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist()) if array.ndim else ()
            where = f" at index {list(index)}" if index else ""
            raise Misfit(
                f"{self.name} must {rule}, got {array[index]}{where}. Check the policy's output."
            )

    def check_output(self, value: Any, batch_shape: Shape = ()) -> Any:
        """Check a simulator's output, except for its bounds. The result fits this field's dtype."""
        if type(value) is np.ndarray and value.shape == batch_shape + self.shape:
            if value.dtype == self.dtype:
                return value
            if self.is_narrowed_float and value.dtype == np.float64 and fits_float32(value):
                return value
        return self.cast(self.check_form(value, batch_shape, exact_kind=False))

    def split_mask(self, mask: Array) -> Any:
        """Turn a mask as wide as a policy head into the form that Gymnasium's `sample` takes."""
        mask = mask.astype(np.int8)
        if not isinstance(self.space, spaces.MultiDiscrete):
            return mask.reshape(self.shape or -1)
        parts: list[Any] = np.split(mask, np.cumsum(self.space.nvec)[:-1])
        for length in reversed(self.shape):
            parts = [tuple(parts[at : at + length]) for at in range(0, len(parts), length)]
        return parts[0]


def fits_float32(values: Array) -> bool:
    """Whether float64 values surely fit float32. The test is quick, and rejects some that do."""
    return float(np.vdot(values, values)) < _FLOAT32_SQUARED


def _least_pretended(dtype: np.dtype[Any]) -> float:
    """Return the smallest bound that really means "unbounded". A short integer's range is real."""
    if dtype.kind == "f":
        return min(float(np.finfo(dtype).max), 1e18)
    return 2**31 - 1


def _narrowed(dtype: np.dtype[Any], low: Any, high: Any) -> np.dtype[Any]:
    if dtype == np.float64:
        # Bounds may leave an element no value that float32 could stand for.
        nearest = np.abs(np.clip(0, low, high))
        farthest = np.maximum(np.abs(low), np.abs(high))
        is_beyond = (nearest > _FLOAT32.max) | ((farthest > 0) & (farthest < _FLOAT32.tiny))
        return dtype if is_beyond.any() else np.dtype(np.float32)
    if dtype == np.int64 and np.min(low) >= _INT32.min and np.max(high) <= _INT32.max:
        return np.dtype(np.int32)
    return dtype


def _no_tensor_form(space: Any, name: str) -> str:
    if not isinstance(space, gymnasium.Space):
        hint = " Put a dict of spaces in gymnasium.spaces.Dict." * isinstance(space, dict)
        return f"{name} must be a Gymnasium space, got {space!r:.60}.{hint}"
    problem = f"{name} is a {type(space).__name__} space, which has no fixed tensor form."
    if name.startswith("info"):
        return f"{problem} Leave it undeclared, and read such a value with get_attr."
    if name.startswith("action"):
        remedy = "Encode it with gymnasium.wrappers.TransformAction"
    elif isinstance(space, (spaces.Graph, spaces.Sequence)):
        remedy = "Encode it with mindspore_envs.wrappers.PadObservation"
    elif name.count("[") == 1:
        remedy = (
            "Leave it out with partial(gymnasium.wrappers.FilterObservation, filter_keys=[the "
            "other keys]), or encode it with gymnasium.wrappers.TransformObservation"
        )
    else:
        remedy = "Encode it with gymnasium.wrappers.TransformObservation"
    return f"{problem} {remedy}, in make(wrappers=[...])."
