"""The checks that an action can be drawn, which are made before any instance is stepped."""

import math
from typing import NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Field

# The logit of a forbidden value. It is finite so that zero times it is zero.
FORBIDDEN = -1e30
NOT_FINITE = (
    "The network's output is NaN or infinite, so no action can be drawn. Training has probably "
    "diverged, or the observation is not finite: load earlier weights, and then call reset."
)


class Limit(NamedTuple):
    """The range in which a head's Parameter must lie, and the message if it does not."""

    least: float
    most: float
    message: str

    def check(self, values: Array) -> None:
        values = np.asarray(values)
        # `min` and `max` take several times as long to start.
        least, most = values.item(values.argmin()), values.item(values.argmax())
        if not self.least <= least <= most <= self.most:
            raise ValueError(self.message.format(values))


def check_output(field: Field, output: Array, mask: Array | None) -> None:
    """Raise unless an action of `field` can be drawn from a network's output."""
    if not math.isfinite(np.vdot(output, output)) and not _can_draw(field, output, mask):
        raise ValueError(NOT_FINITE)


def _can_draw(field: Field, output: Array, mask: Array | None) -> bool:
    """Return whether an action can be drawn from an output that may not be finite.

    A logit of minus infinity forbids a value. At least one that the mask allows must be left.
    """
    if not field.is_discrete or output.shape[-1] != field.width:
        return bool(np.isfinite(output).all())
    if not (output < np.inf).all():
        return False
    if field.categories is None:
        return True
    starts = np.cumsum(field.categories) - field.categories
    if mask is None:
        return bool(np.logical_or.reduceat(output > -np.inf, starts, -1).all())
    is_open = np.logical_or.reduceat((output > FORBIDDEN / 2) & mask, starts, -1)
    return bool((is_open | ~np.logical_or.reduceat(mask, starts, -1)).all())
