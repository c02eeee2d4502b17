"""The library's heads."""

import math
import numbers
from typing import Any, ClassVar

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.heads.base import Head
from mindspore_envs.cells.spaces.space import Space, field_of
from mindspore_envs.policy.soundness import FORBIDDEN, NOT_FINITE, Limit
from mindspore_envs.spaces.field import Shape

_HALF_LOG_TAU, _LOG_TWO = 0.5 * math.log(math.tau), math.log(2)
_LEAST_LOG_STD, _MOST_LOG_STD = -20.0, 2.0
_argmax = ops.Argmax(-1, ms.int32)


class Categorical(Head):
    """The default head for Discrete and MultiDiscrete, which takes logits.

    The network gives `num_values` logits: for MultiDiscrete, one element's after another's. The
    choice is each element's int32 index from 0, whatever the space starts at. A value whose flag in
    the mask is false, or whose logit is minus infinity, is never chosen.

    Raises:
        TypeError: The `Actor` has another kind of action space.

    Example:
        >>> actor = Actor(nn.Identity(), Space(spaces.Discrete(3, start=10)), heads.Categorical())
        >>> action, extras = actor(Tensor([-np.inf, 0.0, -np.inf]))
        >>> int(action), int(extras["choice"])
        (11, 1)
    """

    noise = "gumbel"

    def build(self, space: Space) -> None:
        _check_suits(self, space, Categorical)
        counts: Any = field_of(space).categories
        starts, values = np.cumsum(counts) - counts, np.arange(counts.max())
        is_real = values < counts[:, None]
        # A Discrete action's logits stay a vector. Others get a row for each element, padded.
        self._has_rows = not isinstance(space.gymnasium, spaces.Discrete)
        self._rows = self.noise_shape(space)
        self._indices = None if is_real.all() else Tensor(starts[:, None] + values * is_real)
        self._is_real = Tensor(is_real)
        self._values = Tensor(np.where(is_real, values, np.nan).reshape(self._rows), ms.float32)
        # Where all are forbidden, the first is chosen.
        floor = np.full(space.num_values, FORBIDDEN, np.float32)
        floor[starts] /= 2
        self._floor = Tensor(floor)

    def noise_shape(self, space: Space) -> Shape:
        counts: Any = field_of(space).categories
        is_number = isinstance(space.gymnasium, spaces.Discrete)
        return (space.num_values,) if is_number else (len(counts), int(counts.max()))

    def masked(self, output: Tensor, mask: Tensor) -> Tensor:
        return ops.where(mask, output, self._floor)

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        return _argmax(self._by_element(output) + noise)

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        log_p = self._log_chances(output)
        is_chosen = (choice.astype(ms.float32).expand_dims(-1) == self._values).astype(ms.float32)
        # A choice that is none of the values gives 0 / 0.
        log_prob = (log_p * is_chosen).sum(-1) / is_chosen.sum(-1)
        entropy = -(log_p * log_p.exp()).sum(-1)
        return (log_prob.sum(-1), entropy.sum(-1)) if self._has_rows else (log_prob, entropy)

    def greedy(self, output: Tensor) -> Tensor:
        return _argmax(self._by_element(output))

    def _by_element(self, output: Tensor) -> Tensor:
        if self._indices is not None:
            padded = ops.gather(output, self._indices, output.ndim - 1)
            return ops.where(self._is_real, padded, FORBIDDEN)
        return output.reshape(output.shape[:-1] + self._rows) if self._has_rows else output

    def _log_chances(self, output: Tensor) -> Tensor:
        log_p = ops.log_softmax(self._by_element(output), -1)
        # A network may forbid a value with minus infinity, and zero times that is NaN.
        return ops.masked_fill(log_p, log_p < FORBIDDEN, FORBIDDEN)


class _WithSetting(Head):
    """A head whose limited Parameters are not trained, and take a number by assignment."""

    def _add_setting(self, name: str, value: float) -> None:
        self._limits[name].check(_number(name, value))
        parameter = untrained(np.array(value, np.float32), f"head.{name}", on_host=False)
        super().__setattr__(name, parameter)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._limits:
            self._limits[name].check(_number(name, to_numpy(value)))
            getattr(self, name).set_data(value)
        else:
            super().__setattr__(name, value)


class EpsilonGreedy(_WithSetting, Categorical):
    """A head for Discrete and MultiDiscrete that takes Q-values, and mostly picks the best.

    The network's output and the choice are laid out as for `heads.Categorical`.

    Args:
        epsilon: The chance that an element is drawn evenly from all that the mask allows.

    Attributes:
        epsilon: A float32 Parameter that is not trained. Assign a number to it, or use `ops.assign`
            in a graph; compiled functions follow without compiling again.

    Raises:
        ValueError: `epsilon` is outside [0, 1].
        TypeError: The `Actor` has another kind of action space.

    Example:
        >>> actor = Actor(nn.Identity(), Space(spaces.Discrete(3)), heads.EpsilonGreedy(0.5))
        >>> actor.head.epsilon = 0
        >>> int(actor(Tensor([1.0, 5.0, 2.0]))[0])
        1
    """

    epsilon: Any
    _limits: ClassVar = {"epsilon": Limit(0, 1, "epsilon must lie between 0 and 1, got {}.")}

    def __init__(self, epsilon: float = 0.1) -> None:
        super().__init__()
        self._add_setting("epsilon", epsilon)

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        return _argmax(self._log_chances(output) + noise)

    def _log_chances(self, output: Tensor) -> Tensor:
        values = ops.stop_gradient(self._by_element(output))
        is_best = _argmax(values).astype(ms.float32).expand_dims(-1) == self._values
        is_open = ops.logical_or(is_best, values > FORBIDDEN / 2).astype(ms.float32)
        even = is_open / is_open.sum(-1, keepdims=True)
        chances = self.epsilon * even + (1 - self.epsilon) * is_best.astype(ms.float32)
        return ops.masked_fill(chances.log(), chances <= 0, FORBIDDEN)


class Bernoulli(Head):
    """The default head for MultiBinary, which takes the logit of each bit.

    The choice is a vector of zeros and ones. A bit whose flag in the mask is false stays 0.

    Raises:
        TypeError: The `Actor` has another kind of action space.

    Example:
        >>> actor = Actor(nn.Identity(), Space(spaces.MultiBinary(2)), heads.Bernoulli())
        >>> actor.greedy(Tensor([-3.0, 3.0])).tolist()
        [0, 1]
    """

    noise = "logistic"

    def build(self, space: Space) -> None:
        _check_suits(self, space, Bernoulli)

    def masked(self, output: Tensor, mask: Tensor) -> Tensor:
        return ops.where(mask, output, FORBIDDEN)

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        return output + noise > 0

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        logits, bits = (
            ops.masked_fill(output, output < FORBIDDEN, FORBIDDEN),
            choice.astype(ms.float32),
        )
        log_on, log_off = -_softplus(-logits), -_softplus(logits)
        entropy = -(log_on * log_on.exp() + log_off * log_off.exp()).sum(-1)
        chosen = bits * log_on + (1 - bits) * log_off
        return ops.masked_fill(chosen, bits * bits != bits, math.nan).sum(-1), entropy

    def greedy(self, output: Tensor) -> Tensor:
        return output > 0


class Gaussian(Head):
    """The default head for Box, which takes means and learns one deviation for each element.

    The means are on the scale of [-1, 1], and the choice is the float32 draw. If all bounds are
    finite, the draw is scaled onto them; then it is clipped. A bound of 1e18 or more counts as
    infinite, as does the limit of a float or a long integer.

    Args:
        log_std: The logarithm of each deviation at first.

    Attributes:
        log_std: A trained float32 Parameter of shape `(num_values,)`, once an `Actor` has the head.

    Raises:
        ValueError: `log_std` is not a finite number, or the head already serves an action of
            another width.
        TypeError: The `Actor` has another kind of action space.

    Example:
        >>> actor = Actor(nn.Identity(), Space(spaces.Box(0, 10, (2,))), heads.Gaussian(-1.0))
        >>> actor.greedy(Tensor([0.0, 1.0])).tolist(), actor.head.log_std.tolist()
        ([5.0, 10.0], [-1.0, -1.0])
    """

    noise = "normal"
    log_std: Parameter
    _first_log_std: float
    # Beyond this, a deviation is zero or infinite in float32.
    _limits: ClassVar = {"log_std": Limit(-85, 85, NOT_FINITE)}

    def __init__(self, log_std: float = -0.5) -> None:
        super().__init__()
        if not isinstance(log_std, numbers.Real) or not math.isfinite(log_std):
            raise ValueError(f"log_std must be a finite number, got {log_std!r:.60}.")
        self._first_log_std = float(log_std)

    def build(self, space: Space) -> None:
        _check_suits(self, space, Gaussian)
        if not hasattr(self, "log_std"):
            first = np.full(space.num_values, self._first_log_std, np.float32)
            self.log_std = Parameter(Tensor(first))
        if self.log_std.shape != (space.num_values,):
            raise ValueError(
                f"This Gaussian already serves an action of width {self.log_std.shape[0]}, and "
                f"this one has {space.num_values}. Give each its own Gaussian()."
            )

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        return output + self.log_std.exp() * noise

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        return _normal_score(output, self.log_std, choice)

    def greedy(self, output: Tensor) -> Tensor:
        return output


class Deterministic(_WithSetting):
    """A head for Box that adds normal noise of a set size to the output, as DDPG and TD3 do.

    It takes the action on the scale of [-1, 1], so end the network with `nn.Tanh`. The choice is
    the noisy output, which is then scaled and clipped as that of `heads.Gaussian` is.
    `Actor.greedy` adds no noise. Both are differentiable. With a `std` of 0, the log-probability
    and the entropy are 0.

    Args:
        std: The deviation of the noise, on the scale of [-1, 1].

    Attributes:
        std: A float32 Parameter that is not trained. Assign a number to it, or use `ops.assign` in
            a graph; compiled functions follow without compiling again.

    Raises:
        ValueError: `std` is negative or not finite.
        TypeError: The `Actor` has another kind of action space.

    Example:
        >>> actor = Actor(nn.Identity(), Space(spaces.Box(0, 10, (1,))), heads.Deterministic(0.2))
        >>> actor.head.std = 0
        >>> actor(Tensor([0.5]))[0].tolist()
        [7.5]
    """

    noise = "normal"
    reparameterized = True
    std: Any
    _limits: ClassVar = {"std": Limit(0, 1e30, "std must be finite, and at least 0, got {}.")}

    def __init__(self, std: float = 0.1) -> None:
        super().__init__()
        self._add_setting("std", std)

    def build(self, space: Space) -> None:
        _check_suits(self, space, Deterministic)

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        return output + self.std * noise

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        is_noisy = (self.std > 0).astype(ms.float32)
        log_std = (self.std + (1 - is_noisy)).log().broadcast_to(output.shape[-1:])
        log_prob, entropy = _normal_score(output, log_std, choice)
        return is_noisy * log_prob, is_noisy * entropy

    def greedy(self, output: Tensor) -> Tensor:
        return output


class SquashedGaussian(Head):
    """The head of SAC, for a Box with finite bounds: a normal draw that is passed through `tanh`.

    The network gives the means and then the log deviations, as one vector of `2 * num_values` or as
    a pair. Log deviations are clipped to [-20, 2]. The choice is the draw before `tanh`, and
    `log_prob` is the density of `tanh(choice)` on [-1, 1]. Both the action and `log_prob` are
    differentiable through the draw. The entropy that `score` gives is the estimate `-log_prob`.

    Raises:
        ValueError: The bounds of the action are infinite or huge.
        TypeError: The `Actor` has another kind of action space.

    Example:
        >>> space = Space(spaces.Box(-2, 2, (3,)), (8,))
        >>> actor = Actor(nn.Dense(5, 2 * 3), space, heads.SquashedGaussian())
        >>> action, extras = actor(ops.ones((8, 5)))
        >>> action.shape, space.contains(action)
        ((8, 3), True)
    """

    noise = "normal"
    reparameterized = True

    def build(self, space: Space) -> None:
        _check_suits(self, space, SquashedGaussian)
        if not field_of(space).has_real_bounds:
            raise ValueError(
                f"SquashedGaussian needs finite bounds that are not huge, got {space.gymnasium}. "
                "Use heads.Gaussian()."
            )
        self._has_own_score = type(self).score is not SquashedGaussian.score

    def width(self, space: Space) -> int:
        return 2 * space.num_values

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = _mean_and_log_std(output)
        return mean + log_std.exp() * noise

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = _mean_and_log_std(output)
        log_prob = _squashed_log_prob((choice - mean) / log_std.exp(), log_std, choice)
        return log_prob, -log_prob

    def log_prob_of_sample(self, output: Tensor, choice: Tensor) -> Tensor:
        if self._has_own_score:
            return self.score(output, choice)[0]
        mean, log_std = _mean_and_log_std(output)
        # It is the noise again, and so has no gradient. Left to cancel, two huge ones would not.
        deviation = ops.stop_gradient((choice - mean) / log_std.exp())
        return _squashed_log_prob(deviation, log_std, choice)

    def greedy(self, output: Tensor) -> Tensor:
        return _mean_and_log_std(output)[0]

    def squashed(self, choice: Tensor) -> Tensor:
        # MindSpore's own tanh is out by 1e-4 near 5, and flat from there on.
        return 2 * ops.sigmoid(2 * choice) - 1


def _mean_and_log_std(output: Tensor) -> tuple[Tensor, Tensor]:
    half = output.shape[-1] // 2
    return output[..., :half], output[..., half:].clip(_LEAST_LOG_STD, _MOST_LOG_STD)


def _normal_score(mean: Tensor, log_std: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
    """Return a normal distribution's log-probability and entropy. All rows share one `log_std`."""
    log_prob = _normal_log_prob((choice - mean) / log_std.exp(), log_std)
    entropy = log_std.sum() + mean.shape[-1] * (0.5 + _HALF_LOG_TAU)
    return log_prob, entropy.broadcast_to(log_prob.shape) if log_prob.shape else entropy


def _normal_log_prob(deviation: Tensor, log_std: Tensor) -> Tensor:
    return (-0.5 * deviation * deviation - (log_std + _HALF_LOG_TAU)).sum(-1)


def _squashed_log_prob(deviation: Tensor, log_std: Tensor, choice: Tensor) -> Tensor:
    # log(1 - tanh(x)**2), in a form that keeps its precision for large x.
    log_slope = 2 * (_LOG_TWO - choice - _softplus(-2 * choice)).sum(-1)
    return _normal_log_prob(deviation, log_std) - log_slope


def _softplus(x: Tensor) -> Tensor:
    """Return `log(1 + exp(x))`.

    The last bit of MindSpore's own softplus depends on where a value lies in memory. With `abs` in
    place of `select`, the slope at 0 would be 0.
    """
    return ops.relu(x) + ops.log1p(ops.exp(ops.select(x > 0, -x, x)))


def _number(name: str, value: Any) -> Any:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"{name} must be one number, got {value!r:.60}.")
    return value


_COUNTED = (spaces.Discrete, spaces.MultiDiscrete)
# The spaces that each head suits. The first that suits a space is its default.
_SPACES: dict[type[Head], tuple[type, ...]] = {
    Categorical: _COUNTED,
    Bernoulli: (spaces.MultiBinary,),
    Gaussian: (spaces.Box,),
    SquashedGaussian: (spaces.Box,),
    Deterministic: (spaces.Box,),
    EpsilonGreedy: _COUNTED,
}


def _suiting(space: Space) -> list[type[Head]]:
    return [kind for kind, suited in _SPACES.items() if isinstance(space.gymnasium, suited)]


def _check_suits(head: Any, space: Space, kind: type | None) -> None:
    if kind not in _suiting(space):
        names = " or ".join(f"heads.{each.__name__}()" for each in _suiting(space))
        raise TypeError(
            f"The head for {space.gymnasium} must be {names}, got {type(head).__name__}. A head of "
            "your own is a subclass of heads.Head."
        )


def head_for(space: Space, chosen: Any) -> Head:
    """Return the head for a part of the action. `chosen` is a head, its class, or `None`."""
    if chosen is None:
        return _suiting(space)[0]()
    head = chosen() if isinstance(chosen, type) and issubclass(chosen, Head) else chosen
    if not isinstance(head, Head):
        _check_suits(head, space, None)
    return head


def is_stock(head: Head) -> bool:
    """Whether the head is one of the library's own, and no subclass."""
    return type(head) in _SPACES
