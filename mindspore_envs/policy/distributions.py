"""Drawing one part of an action in NumPy. Every draw is made here, wherever the policy runs.

The cells' `head_ops` score the same distributions in graph operators, for gradients.
"""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.policy import noise
from mindspore_envs.spaces.bounds import Bounds
from mindspore_envs.spaces.field import Field, Shape

# The logit of a forbidden value. It is finite so that zero times it is zero.
FORBIDDEN = -1e30
LOG_STD_RANGE = (-20.0, 2.0)
# Beyond this, a deviation is zero or infinite in float32.
_MOST_LOG_STD = 85.0
# `argmax` starts quickly, but spends a function call on every row.
_ROWS_FOR_COMPARING = 256
HALF_LOG_TAU = 0.5 * math.log(math.tau)
NOT_FINITE = (
    "The network's output is NaN or infinite, so no action can be drawn. Training has probably "
    "diverged, or the observation is not finite: load earlier weights, and then call reset."
)


class Distribution(abc.ABC):
    """Arrays have any leading axes. `setting` is the value of the head's Parameter, if it has one.

    Attributes:
        widths: The vectors that it takes from the network.
        mask_width: The flags that it takes from an action mask.
        noise_shape: The shape of one row's noise, which is also that of a draw if it is a vector.
        terms_shape: That of one row's terms.
    """

    choice_dtype: Any = np.int32
    shaped_noise: Callable[[Array], Array]
    uniforms_each = 1

    def __init__(self, field: Field) -> None:
        self.field = field
        self.widths: tuple[int, ...] = (field.width,)
        self.mask_width = field.width if field.is_discrete else 0
        self.noise_shape: Shape = (field.width,)

    @property
    def terms_shape(self) -> Shape:
        return self.noise_shape

    def noise(self, seed: int, part: int, calls: range, first_row: int, lead: Shape) -> Array:
        """For each call, the noise of the rows in `lead`, which are those from `first_row` on."""
        size = self.uniforms_each * math.prod(self.noise_shape)
        elements = range(first_row * size, (first_row + math.prod(lead)) * size)
        drawn = self.shaped_noise(noise.uniforms(seed, part, calls, elements))
        return drawn.reshape(len(calls), *lead, *self.noise_shape)

    def scaled(self, noise: Array, setting: Any) -> Array:
        """The noise as `draw` takes it. It raises if the setting is not valid."""
        return noise

    def check(self, inputs: Sequence[Array], mask: Array | None) -> None:
        """Raise unless an action can be drawn from what the network gave."""
        for values in inputs:
            if not math.isfinite(np.vdot(values, values)) and not self._can_draw(values, mask):
                raise ValueError(NOT_FINITE)

    def _can_draw(self, values: Array, mask: Array | None) -> bool:
        """Asked only where some values are huge, infinite or NaN."""
        return bool(np.isfinite(values).all())

    def terms(self, inputs: Sequence[Array], mask: Array | None, setting: Any) -> Array:
        """What `draw` and `log_prob` need. It may be a view of an input."""
        return inputs[0]

    @abc.abstractmethod
    def draw(self, terms: Array, noise: Array) -> Array:
        """The choice, as a vector."""

    @abc.abstractmethod
    def log_prob(self, terms: Array, choice: Array, setting: Any) -> Array:
        """Of a choice as `draw` gives it."""

    def action(self, choice: Array) -> Array:
        """From a choice that has the field's shape."""
        return choice


class Categorical(Distribution):
    """Its terms have a row for each element of the action, padded to the longest.

    Attributes:
        places: Where each term is in the network's vector; `None` if there is no padding.
        is_real: Which terms are not padding.
        floor: What stands for a forbidden logit. Where all are forbidden, the first is chosen.
    """

    shaped_noise = staticmethod(noise.gumbel)

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        counts: Any = field.categories
        self.noise_shape = (len(counts), int(counts.max()))
        self.is_real = np.arange(counts.max()) < counts[:, None]
        starts = np.cumsum(counts) - counts
        places = starts[:, None] + np.arange(counts.max()) * self.is_real
        self.places = None if self.is_real.all() else places
        self.floor = np.full(self.noise_shape, FORBIDDEN, np.float32)
        self.floor[:, 0] /= 2
        self._first = field.low if field.low.any() else None

    def _padded(self, flat: Array) -> Array:
        if self.places is None:
            return flat.reshape(flat.shape[:-1] + self.noise_shape)
        return flat[..., self.places]

    def _allowed(self, mask: Array | None) -> Any:
        if self.places is None:
            return None if mask is None else self._padded(mask)
        return self.is_real if mask is None else np.logical_and(self._padded(mask), self.is_real)

    def _can_draw(self, values: Array, mask: Array | None) -> bool:
        """Minus infinity forbids a value, and must leave one of those that the mask allows."""
        logits, allowed = self._padded(values), self._allowed(mask)
        if allowed is None:
            has_choice = (logits > -np.inf).any(-1)
        else:
            has_choice = np.logical_and(logits > FORBIDDEN / 2, allowed).any(-1) | ~allowed.any(-1)
        return bool((values < np.inf).all() and has_choice.all())

    def terms(self, inputs: Sequence[Array], mask: Array | None, setting: Any) -> Array:
        logits = self._padded(inputs[0])
        if mask is None and self.places is None:
            return logits
        return np.where(self._allowed(mask), logits, self.floor)

    def draw(self, terms: Array, noise: Array) -> Array:
        scores = terms + noise
        if scores.size > 2 * _ROWS_FOR_COMPARING and scores.shape[-1] == 2:
            return scores[..., 1] > scores[..., 0]
        return scores.argmax(-1)

    def log_prob(self, terms: Array, choice: Array, setting: Any) -> Array:
        # NumPy is slow to reduce along a short last axis.
        logits = np.moveaxis(terms, -1, 0).copy()
        logits -= logits.max(0)
        places = np.arange(choice.size).reshape(choice.shape)
        chosen = logits.take(places + choice.astype(np.intp) * choice.size)
        return (chosen - np.log(np.exp(logits, out=logits).sum(0))).sum(-1)

    def action(self, choice: Array) -> Array:
        return choice if self._first is None else choice + self._first


class EpsilonGreedy(Categorical):
    def scaled(self, noise: Array, setting: Any) -> Array:
        check_epsilon(setting)
        return noise

    def terms(self, inputs: Sequence[Array], mask: Array | None, setting: Any) -> Array:
        values = super().terms(inputs, mask, None)
        is_best = values.argmax(-1)[..., None] == np.arange(values.shape[-1])
        is_open = is_best | (values > FORBIDDEN / 2)
        chances = setting * is_open / is_open.sum(-1, keepdims=True) + (1 - setting) * is_best
        return np.log(chances, out=np.full(values.shape, FORBIDDEN, np.float32), where=chances > 0)


def check_epsilon(epsilon: Any) -> None:
    if not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon must lie between 0 and 1, got {epsilon}.")


class Bernoulli(Distribution):
    shaped_noise = staticmethod(noise.logistic)

    def _can_draw(self, values: Array, mask: Array | None) -> bool:
        return bool((values < np.inf).all())

    def terms(self, inputs: Sequence[Array], mask: Array | None, setting: Any) -> Array:
        return inputs[0] if mask is None else np.where(mask, inputs[0], np.float32(FORBIDDEN))

    def draw(self, terms: Array, noise: Array) -> Array:
        return terms + noise > 0

    def log_prob(self, terms: Array, choice: Array, setting: Any) -> Array:
        return -np.logaddexp(0, np.where(choice, -terms, terms)).sum(-1)


class Gaussian(Distribution):
    choice_dtype = np.float32
    shaped_noise = staticmethod(noise.normal)
    uniforms_each = 2

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self._bounds = Bounds(field)

    def scaled(self, noise: Array, setting: Any) -> Array:
        is_small = np.vdot(setting, setting) < _MOST_LOG_STD**2
        if not (is_small or (np.abs(setting) < _MOST_LOG_STD).all()):
            raise ValueError(NOT_FINITE)
        return np.exp(setting) * noise

    def draw(self, terms: Array, noise: Array) -> Array:
        return terms + noise

    def log_prob(self, terms: Array, choice: Array, setting: Any) -> Array:
        deviation = (choice - terms) / np.exp(setting)
        return (-0.5 * deviation * deviation - setting - HALF_LOG_TAU).sum(-1)

    def action(self, choice: Array) -> Array:
        return self._bounds.clip(
            self._bounds.scale(choice) if self.field.has_real_bounds else choice
        )


class SquashedGaussian(Gaussian):
    """Its terms are the means and the log deviations, stacked along the axis before the last."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self.widths = (field.width, field.width)

    @property
    def terms_shape(self) -> Shape:
        return (2, self.field.width)

    def scaled(self, noise: Array, setting: Any) -> Array:
        return noise

    def terms(self, inputs: Sequence[Array], mask: Array | None, setting: Any) -> Array:
        least, most = LOG_STD_RANGE
        return np.stack([inputs[0], np.minimum(np.maximum(inputs[1], least), most)], -2)

    def draw(self, terms: Array, noise: Array) -> Array:
        return terms[..., 0, :] + np.exp(terms[..., 1, :]) * noise

    def log_prob(self, terms: Array, choice: Array, setting: Any) -> Array:
        # log(1 - tanh(x)**2), in a form that keeps its precision for large x.
        log_slope = 2 * (math.log(2) - choice - np.logaddexp(0, -2 * choice))
        return super().log_prob(terms[..., 0, :], choice, terms[..., 1, :]) - log_slope.sum(-1)

    def action(self, choice: Array) -> Array:
        return super().action(np.tanh(choice))
