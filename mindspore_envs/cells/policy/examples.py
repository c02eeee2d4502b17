"""Random arguments for a network, with which it is exported and checked."""

from typing import Any

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import ops

from mindspore_envs.bridge.outline import Outline, forms_in, put_together
from mindspore_envs.bridge.tensors import NP_DTYPES
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.spaces.space import Space, layout_of, leaves_of
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.spaces.field import Field, Shape
from mindspore_envs.spaces.layout import space_of


class Examples:
    """Makes random observations and states, with any number of rows.

    If the space is `batched`, those rows replace its first axis.

    Attributes:
        agents: The axis between the instances and one agent's action, if there is one.
    """

    def __init__(self, space: Space, batched: bool, agents: Shape, row_state: Nest) -> None:
        self._layout, batch_shapes = layout_of(space, "observation")
        self._inner_shapes = [shape[batched:] for shape in batch_shapes]
        self._row_state, self._rng = row_state, np.random.default_rng(0)
        self.agents = agents

    def observation(self, rows: int) -> Nest:
        parts = zip(self._layout.fields, self._inner_shapes, strict=True)
        return self._layout.join(self._values(field, (rows, *inner)) for field, inner in parts)

    def state(self, rows: int) -> Nest:
        """Return a random state for a recurrent Actor, or `None` if there is no `row_state`."""
        return self.nest_like(self._row_state, (rows, *self.agents))

    def nest_like(self, row: Nest, batch_shape: Shape) -> Nest:
        """Apply `like` to each leaf of a nest. `None` stays `None`."""
        return None if row is None else map_leaves(lambda x: self.like(x, batch_shape), row)

    def like(self, row: Array, batch_shape: Shape) -> Array:
        """Return random values with the shape and dtype of `row`, and `batch_shape` in front.

        Floats lie between -1 and 1. An integer may be an index, so it is 0 or 1.
        """
        values = self._rng.uniform(-1, 1, batch_shape + row.shape)
        return np.asarray(values if row.dtype.kind == "f" else values > 0, row.dtype)

    def _values(self, field: Field, batch_shape: Shape) -> Array:
        """Return random values within a field's bounds.

        Some bounds are huge, so the values lie near zero, or near the bound that is nearest to it.
        """
        is_float = field.dtype.kind == "f"
        low, high = field.low.astype(np.float64), field.high.astype(np.float64)
        centre, reach = np.clip(0, low, high), 3 if is_float else 255
        low, high = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
        values = self._rng.uniform(low, high, batch_shape + field.shape)
        return np.asarray(values if is_float else np.rint(values), field.dtype)


def examples_of(env: Environment, row_state: Nest = None) -> Examples:
    first = next(iter(leaves_of(env.action_space).values()))
    return Examples(env.observation_space, env.batched, first.batch_shape[env.batched :], row_state)


@ms.jit_class
class LastObservation:
    """The shapes and dtypes of the observation that an Actor was last given.

    An Actor is built with no observation space, so an export without `env` relies on these.

    Attributes:
        batch_shape: The axes that stand before each of the network's vectors.
    """

    outline: Outline = ()
    batch_shape: Shape = ()

    def examples(self, agents: Shape, row_state: Nest) -> Examples | None:
        """Return `Examples` like that observation, or `None` if it gives no form for one row."""
        batch = self.batch_shape[: len(self.batch_shape) - len(agents)]
        tensors = forms_in(self.outline)
        if (
            not tensors
            or batch + agents != self.batch_shape
            or any(shape[: len(batch)] != batch for shape, _ in tensors)
        ):
            return None
        boxes = [_box(shape[len(batch) :], NP_DTYPES[dtype]) for shape, dtype in tensors]
        space = Space(space_of(put_together(self.outline, boxes)), narrow=False)
        return Examples(space, False, agents, row_state)


@ops.constexpr(check=False)
def note_observation(last: LastObservation, outline: Outline, batch_shape: Shape) -> bool:
    last.outline, last.batch_shape = outline, batch_shape
    return True


def _box(shape: Shape, dtype: Any) -> spaces.Box:
    """Return the space of a tensor's examples. An integer may be an index, so it is 0 or 1."""
    return spaces.Box(-3, 3, shape, dtype) if dtype.kind == "f" else spaces.Box(0, 1, shape, dtype)
