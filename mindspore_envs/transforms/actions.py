"""Mapping actions from [-1, 1] onto their bounds."""

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.bounds import Bounds
from mindspore_envs.spaces.field import Field
from mindspore_envs.transforms.base import Transform


class ScaleActions(Transform):
    """The transform of `RescaleAction`."""

    changes_actions = True

    def __init__(self, fields: list[Field]) -> None:
        super().__init__({})
        self._floats = [(at, x, Bounds(x)) for at, x in enumerate(fields) if x.dtype.kind == "f"]

    def act(self, action: list[Array]) -> list[Array]:
        scaled = list(action)
        for at, field, bounds in self._floats:
            # The driver checks the leading axes, but could not see what broadcasting hid.
            batch_shape = np.shape(action[at])[: -len(field.shape) or None]
            scaled[at] = bounds.scale(field.check_form(action[at], batch_shape))
        return scaled
