"""One part of an action with its head: from the network's output to a choice, and to an action."""

import math
from typing import Any

import mindspore as ms
from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import Tensors
from mindspore_envs.cells.heads.base import Head, choice_shape, settings_of
from mindspore_envs.cells.heads.library import SquashedGaussian
from mindspore_envs.cells.spaces.space import Path, Space, field_of, is_float
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.policy.noise import KINDS, Noise
from mindspore_envs.policy.sampling import PartSpec
from mindspore_envs.spaces.field import Shape


@ms.jit_class
class Part:
    """A leaf of the action and its head.

    In each method, `output` is the network's vector for this part, and `mask` its flags or `None`.

    Attributes:
        needs: The fields of its `HeadNeeds`, as the plain tuple that a graph can hold.
        settings: The head's Parameters that have limits.
    """

    def __init__(self, path: Path, leaf: Space, head: Head, number: int) -> None:
        field, self._name = field_of(leaf), type(head).__name__
        _check_head(head)
        self.head, self._leaf, self._dtype = head, leaf, leaf.ms_dtype
        self._shape, self._choice_shape = leaf.feature_shape, choice_shape(leaf)
        width = whole_number(f"{self._name}.width", head.width(leaf))
        widths = (
            (width // 2, width - width // 2) if isinstance(head, SquashedGaussian) else (width,)
        )
        self.needs = path, widths, field.width if field.is_discrete else 0, field.width
        shape = tuple(whole_number(f"{self._name}.noise_shape", x) for x in head.noise_shape(leaf))
        limits = tuple(limit for _, limit in settings_of(head))
        self.spec = PartSpec(field, Noise(head.noise, shape, number), limits)
        self.settings = tuple(parameter for parameter, _ in settings_of(head))
        self._is_discrete, self._is_float = field.is_discrete, is_float(leaf)
        self._first = Tensor(field.low.copy()) if field.is_discrete and field.low.any() else None
        is_unit = self._is_float and (field.low == -1).all() and (field.high == 1).all()
        self._is_scaled = field.has_real_bounds and not is_unit

    def sampled(self, output: Tensor, mask: Any, noise: Tensor) -> Tensors:
        """Draw from this noise, and return the choice in the action's shape, and the action."""
        batch_shape = output.shape[:-1]
        choice = self.head.sample(self._masked(output, mask), noise)
        choice = self._as_choice(choice, batch_shape, "sample")
        if not self.head.reparameterized or self._is_discrete:
            choice = ops.stop_gradient(choice)
        return _reshaped(choice, batch_shape + self._shape), self._action(choice, batch_shape)

    def score(self, output: Tensor, mask: Any, choice: Tensor) -> Tensors:
        """Return the log-probability of a choice in the action's shape, and the entropy."""
        batch_shape = output.shape[:-1]
        _check_choice(choice.shape, batch_shape + self._shape)
        choice = _reshaped(choice, batch_shape + self._choice_shape)
        if not self._is_discrete:
            choice = _cast(choice, ms.float32)
        log_prob, entropy = self.head.score(self._masked(output, mask), choice)
        _check_summed(self._name, log_prob.shape, batch_shape)
        _check_summed(self._name, entropy.shape, batch_shape)
        return log_prob, entropy

    def log_prob(self, output: Tensor, mask: Any, choice: Tensor) -> Tensor:
        """Return the log-probability of a choice that `sampled` gave."""
        choice = _reshaped(choice, output.shape[:-1] + self._choice_shape)
        log_prob = self.head.log_prob_of_sample(self._masked(output, mask), choice)
        _check_summed(self._name, log_prob.shape, output.shape[:-1])
        return log_prob

    def best(self, output: Tensor, mask: Any) -> Tensor:
        """Return the greedy action."""
        choice = self.head.greedy(self._masked(output, mask))
        return self._action(self._as_choice(choice, output.shape[:-1], "greedy"), output.shape[:-1])

    def _masked(self, output: Tensor, mask: Any) -> Any:
        return output if mask is None else self.head.masked(output, mask)

    def _as_choice(self, choice: Tensor, batch_shape: Shape, method: str) -> Tensor:
        _check_drawn(self._name, method, choice.shape, batch_shape, self._choice_shape)
        choice = _reshaped(choice, batch_shape + self._choice_shape)
        return _cast(choice, ms.int32 if self._is_discrete else ms.float32)

    def _action(self, choice: Tensor, batch_shape: Shape) -> Tensor:
        if self._is_discrete:
            index = _cast(_reshaped(choice, batch_shape + self._shape), self._dtype)
            return index if self._first is None else index + self._first
        unit = _reshaped(self.head.squashed(choice), batch_shape + self._shape)
        if not self._is_scaled:
            return self._leaf.clip(unit)
        # Beyond its bounds, an integer would wrap round before it could be clipped.
        return self._leaf.clip(self._leaf.scale(unit if self._is_float else unit.clip(-1, 1)))


# Eagerly, an operator that changes nothing costs as much as any other.
def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else x.reshape(shape)


def _cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def _check_head(head: Head) -> None:
    name = type(head).__name__
    if head.noise not in KINDS:
        raise ValueError(f"{name}.noise must be one of {list(KINDS)}, got {head.noise!r:.60}.")
    for method in ("sample", "score", "greedy"):
        if getattr(type(head), method) is getattr(Head, method):
            raise TypeError(f"The head {name} has no {method}. It needs sample, score and greedy.")


@ops.constexpr(check=False)
def _check_drawn(name: str, method: str, shape: Shape, batch_shape: Shape, own: Shape) -> bool:
    has_rows = tuple(shape[: len(batch_shape)]) == tuple(batch_shape)
    if not has_rows or math.prod(shape[len(batch_shape) :]) != math.prod(own):
        raise ValueError(
            f"{name}.{method} must return a choice of shape {(*batch_shape, *own)}, got {shape}. "
            "Count axes from the end, since there may be any number before them."
        )
    return True


@ops.constexpr(check=False)
def _check_summed(name: str, shape: Shape, batch_shape: Shape) -> bool:
    if tuple(shape) != tuple(batch_shape):
        raise ValueError(
            f"{name}.score must return a log-probability and an entropy of shape {batch_shape}, "
            f"got {shape}. Give one number for each row, summed over the action with .sum(-1)."
        )
    return True


@ops.constexpr(check=False)
def _check_choice(shape: Shape, expected: Shape) -> bool:
    if tuple(shape) != tuple(expected):
        raise ValueError(
            f"choice must have shape {tuple(expected)} to go with this observation, got {shape}. "
            'Pass extras["choice"], with the same leading axes.'
        )
    return True


def total(tensors: list[Tensor]) -> Tensor:
    """Return the sum of some tensors, such as the parts' log-probabilities."""
    result = tensors[0]
    for tensor in tensors[1:]:
        result = result + tensor
    return result
