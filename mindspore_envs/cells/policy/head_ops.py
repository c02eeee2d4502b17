"""Scoring one part of an action in graph operators, which gives gradients.

Each class is the twin of one in `policy.distributions`, which makes the draws.
"""

import math
from typing import Any

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import Tensors
from mindspore_envs.cells.policy import heads
from mindspore_envs.cells.spaces.space import Space, field_of
from mindspore_envs.policy import distributions
from mindspore_envs.policy.distributions import FORBIDDEN, HALF_LOG_TAU, LOG_STD_RANGE

_LOG_TWO = math.log(2)


class HeadOps:
    """`inputs` are the network's vectors for this part, and `mask` is its flags or `None`.

    Attributes:
        setting: The head's Parameter, or `None`.
    """

    def __init__(self, leaf: Space, distribution: Any, setting: Any = None) -> None:
        self.distribution, self.setting = distribution, setting
        self._leaf, self._shape, self._dtype = leaf, leaf.feature_shape, leaf.ms_dtype
        self._elements = math.prod(self._shape)

    def sampled(self, inputs: Tensors, mask: Any, drawn: Tensors) -> Tensors:
        """The choice, the action and the log-probability, from the host's draw."""
        return drawn[0], drawn[1], self.score(inputs, mask, drawn[0])[0]

    def score(self, inputs: Tensors, mask: Any, choice: Tensor) -> Tensors:
        """The log-probability and the entropy."""
        raise NotImplementedError

    def best(self, inputs: Tensors, mask: Any) -> Tensor:
        raise NotImplementedError

    def _as_vector(self, choice: Tensor, lead: tuple[int, ...]) -> Tensor:
        _check_choice(choice.shape, lead + self._shape)
        return choice if len(self._shape) == 1 else choice.reshape(lead + (self._elements,))

    def _in_shape(self, vector: Tensor) -> Tensor:
        return vector if len(self._shape) == 1 else vector.reshape(vector.shape[:-1] + self._shape)


@ms.jit_class
class _CategoricalOps(HeadOps):
    """A Discrete action's logits stay a vector. Otherwise they get a row for each element."""

    def __init__(self, leaf: Space, distribution: Any, setting: Any = None) -> None:
        super().__init__(leaf, distribution, setting)
        self._rows = distribution.noise_shape
        self._is_padded = distribution.places is not None
        self._places = Tensor(distribution.places) if self._is_padded else None
        self._is_real = Tensor(distribution.is_real)
        self._floor = Tensor(distribution.floor if self._shape else distribution.floor[0])
        self._values = Tensor(np.arange(self._rows[1], dtype=np.int32))
        real_values = np.where(distribution.is_real, np.arange(self._rows[1]), np.nan)
        self._real_values = Tensor(real_values if self._shape else real_values[0], ms.float32)
        self._axes = (-2, -1) if self._shape else -1
        low = field_of(leaf).low
        self._first = Tensor(low.copy()) if low.any() else None

    def _padded(self, flat: Tensor) -> Tensor:
        if self._is_padded:
            return ops.gather(flat, self._places, flat.ndim - 1)
        return flat.reshape(flat.shape[:-1] + self._rows) if self._shape else flat

    def _allowed(self, mask: Any) -> Any:
        if mask is None:
            return self._is_real if self._is_padded else None
        allowed = self._padded(mask.astype(ms.bool_))
        return ops.logical_and(allowed, self._is_real) if self._is_padded else allowed

    def _masked(self, inputs: Tensors, mask: Any) -> Tensor:
        logits, allowed = self._padded(inputs[0]), self._allowed(mask)
        return logits if allowed is None else ops.where(allowed, logits, self._floor)

    def _log_chances(self, inputs: Tensors, mask: Any) -> Tensor:
        log_p = ops.log_softmax(self._masked(inputs, mask), -1)
        # A network may forbid a value with minus infinity, and zero times that is NaN.
        return ops.masked_fill(log_p, log_p < FORBIDDEN, FORBIDDEN)

    def sampled(self, inputs: Tensors, mask: Any, drawn: Tensors) -> Tensors:
        index = self._as_vector(drawn[0], inputs[0].shape[:-1])
        is_chosen = (index.expand_dims(-1) if self._shape else index) == self._values
        chosen = self._log_chances(inputs, mask) * is_chosen.astype(ms.float32)
        return drawn[0], drawn[1], chosen.sum(self._axes)

    def score(self, inputs: Tensors, mask: Any, choice: Tensor) -> Tensors:
        log_p, lead = self._log_chances(inputs, mask), inputs[0].shape[:-1]
        index = self._as_vector(choice.astype(ms.float32), lead)
        is_chosen = (index.expand_dims(-1) if self._shape else index) == self._real_values
        weights = is_chosen.astype(ms.float32)
        # A choice that is none of the values gives 0 / 0.
        chosen = (log_p * weights).sum(-1) / weights.sum(-1)
        return chosen.sum(-1) if self._shape else chosen, -(log_p * log_p.exp()).sum(self._axes)

    def best(self, inputs: Tensors, mask: Any) -> Tensor:
        index = _argmax(self._masked(inputs, mask)).astype(self._dtype)
        index = self._in_shape(index) if self._shape else index
        return index if self._first is None else index + self._first


@ms.jit_class
class _EpsilonGreedyOps(_CategoricalOps):
    def _log_chances(self, inputs: Tensors, mask: Any) -> Tensor:
        values = ops.stop_gradient(self._masked(inputs, mask))
        is_best = values.argmax(-1).astype(ms.int32).expand_dims(-1) == self._values
        is_open = ops.logical_or(is_best, values > FORBIDDEN / 2).astype(ms.float32)
        even = is_open / is_open.sum(-1, keepdims=True)
        chances = self.setting * even + (1 - self.setting) * is_best.astype(ms.float32)
        return ops.masked_fill(chances.log(), chances <= 0, FORBIDDEN)


@ms.jit_class
class _BernoulliOps(HeadOps):
    def _masked(self, inputs: Tensors, mask: Any) -> Tensor:
        return inputs[0] if mask is None else ops.masked_fill(inputs[0], mask == 0, FORBIDDEN)

    def score(self, inputs: Tensors, mask: Any, choice: Tensor) -> Tensors:
        logits = self._masked(inputs, mask)
        logits = ops.masked_fill(logits, logits < FORBIDDEN, FORBIDDEN)
        bits = self._as_vector(choice.astype(ms.float32), logits.shape[:-1])
        log_on, log_off = -_softplus(-logits), -_softplus(logits)
        entropy = -(log_on * log_on.exp() + log_off * log_off.exp()).sum(-1)
        chosen = ops.masked_fill(
            bits * log_on + (1 - bits) * log_off, bits * bits != bits, math.nan
        )
        return chosen.sum(-1), entropy

    def best(self, inputs: Tensors, mask: Any) -> Tensor:
        # Not `_masked`, whose operator has no ONNX export.
        is_on = (
            inputs[0] > 0 if mask is None else ops.logical_and(inputs[0] > 0, mask.astype(ms.bool_))
        )
        return self._in_shape(is_on).astype(self._dtype)


@ms.jit_class
class _GaussianOps(HeadOps):
    def __init__(self, leaf: Space, distribution: Any, setting: Any = None) -> None:
        super().__init__(leaf, distribution, setting)
        self._is_bounded = field_of(leaf).has_real_bounds

    def score(self, inputs: Tensors, mask: Any, choice: Tensor) -> Tensors:
        mean, log_std = inputs[0], self.setting
        choice = self._as_vector(choice.astype(ms.float32), mean.shape[:-1])
        log_prob = _normal_log_prob((choice - mean) / log_std.exp(), log_std)
        entropy = log_std.sum() + self._elements * (0.5 + HALF_LOG_TAU)
        return log_prob, entropy.broadcast_to(log_prob.shape) if log_prob.shape else entropy

    def best(self, inputs: Tensors, mask: Any) -> Tensor:
        return self._action(inputs[0])

    def _action(self, vector: Tensor) -> Tensor:
        choice = self._in_shape(vector)
        return self._leaf.clip(self._leaf.scale(choice) if self._is_bounded else choice)


@ms.jit_class
class _SquashedGaussianOps(_GaussianOps):
    def sampled(self, inputs: Tensors, mask: Any, drawn: Tensors) -> Tensors:
        mean, log_std = inputs[0], inputs[1].clip(LOG_STD_RANGE[0], LOG_STD_RANGE[1])
        std = log_std.exp()
        choice = mean + std * drawn[2]
        # It is the noise again, and so has no gradient. Left to cancel, two huge ones would not.
        deviation = ops.stop_gradient((choice - mean) / std)
        log_prob = _normal_log_prob(deviation, log_std) - _log_slope_of_tanh(choice)
        return self._in_shape(choice), self._action(_tanh(choice)), log_prob

    def score(self, inputs: Tensors, mask: Any, choice: Tensor) -> Tensors:
        mean, log_std = inputs[0], inputs[1].clip(LOG_STD_RANGE[0], LOG_STD_RANGE[1])
        choice = self._as_vector(choice.astype(ms.float32), mean.shape[:-1])
        deviation = (choice - mean) / log_std.exp()
        log_prob = _normal_log_prob(deviation, log_std) - _log_slope_of_tanh(choice)
        return log_prob, -log_prob

    def best(self, inputs: Tensors, mask: Any) -> Tensor:
        return self._action(_tanh(inputs[0]))


def _normal_log_prob(deviation: Tensor, log_std: Tensor) -> Tensor:
    return (-0.5 * deviation * deviation - (log_std + HALF_LOG_TAU)).sum(-1)


def _tanh(x: Tensor) -> Tensor:
    """MindSpore's own is out by 1e-4 near 5, and flat from there on."""
    return 2 * ops.sigmoid(2 * x) - 1


def _log_slope_of_tanh(x: Tensor) -> Tensor:
    return 2 * (_LOG_TWO - x - _softplus(-2 * x)).sum(-1)


def _softplus(x: Tensor) -> Tensor:
    """The last bit of MindSpore's own depends on where a value lies in memory.

    With `abs` in place of `select`, the slope at 0 would be 0.
    """
    return ops.relu(x) + ops.log1p(ops.exp(ops.select(x > 0, -x, x)))


# The ONNX export gives int32 whichever type is asked for.
_argmax = ops.Argmax(-1, ms.int32)


@ops.constexpr(check=False)
def _check_choice(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    if tuple(shape) != tuple(expected):
        raise ValueError(
            f"choice must have shape {tuple(expected)} to go with this observation, got {shape}. "
            'Pass extras["choice"], with the same leading axes.'
        )
    return True


_COUNTED = (spaces.Discrete, spaces.MultiDiscrete)
# Each head's spaces, distribution and operators. The first that fits a space is its default.
_KINDS: dict[type, tuple[tuple[type, ...], Any, Any]] = {
    heads.Categorical: (_COUNTED, distributions.Categorical, _CategoricalOps),
    heads.Bernoulli: ((spaces.MultiBinary,), distributions.Bernoulli, _BernoulliOps),
    heads.Gaussian: ((spaces.Box,), distributions.Gaussian, _GaussianOps),
    heads.SquashedGaussian: ((spaces.Box,), distributions.SquashedGaussian, _SquashedGaussianOps),
    heads.EpsilonGreedy: (_COUNTED, distributions.EpsilonGreedy, _EpsilonGreedyOps),
}


def head_for(leaf: Space, chosen: Any) -> heads.Head:
    """`chosen` is a head, its class, or `None` for the default."""
    fitting = [kind for kind, entry in _KINDS.items() if isinstance(leaf.gymnasium, entry[0])]
    if chosen is None:
        return fitting[0]()
    kind = chosen if isinstance(chosen, type) else type(chosen)
    names = " or ".join(f"heads.{each.__name__}()" for each in fitting)
    if kind not in fitting:
        raise TypeError(f"The head for {leaf.gymnasium} must be {names}, got {kind.__name__}.")
    if kind is heads.SquashedGaussian and not field_of(leaf).has_real_bounds:
        raise ValueError(
            f"SquashedGaussian needs finite bounds that are not huge, got {leaf.gymnasium}. "
            "Use heads.Gaussian()."
        )
    return chosen() if isinstance(chosen, type) else chosen


def operators_for(leaf: Space, head: heads.Head, name: str) -> HeadOps:
    """`name` goes before that of a Parameter which the head makes now."""
    _, distribution, operators = _KINDS[type(head)]
    if isinstance(head, heads.Gaussian):
        setting = heads.log_std_of(head, leaf.num_values, f"{name}.log_std")
    else:
        setting = getattr(head, "epsilon", None)
    return operators(leaf, distribution(field_of(leaf)), setting)
