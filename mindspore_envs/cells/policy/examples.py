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
    """Random observations and states. Their rows take the place of a `batched` space's.

    Attributes:
        agents: The axis between the instances and one agent's action, if there is one.
    """

    def __init__(self, space: Space, batched: bool, agents: Shape, row_state: Nest) -> None:
        self._layout, leads = layout_of(space, "observation")
        self._leads = [lead[batched:] for lead in leads]
        self._row_state, self._rng = row_state, np.random.default_rng(0)
        self.agents = agents

    def observation(self, rows: int) -> Nest:
        parts = zip(self._layout.fields, self._leads, strict=True)
        return self._layout.join(self._values(field, (rows, *lead)) for field, lead in parts)

    def state(self, rows: int) -> Nest:
        """A state of the Actor whose `row_state` it has."""
        return self.nest_like(self._row_state, (rows, *self.agents))

    def nest_like(self, row: Nest, batch_shape: Shape) -> Nest:
        """`like` for each leaf of a nest, or `None` for `None`."""
        return None if row is None else map_leaves(lambda x: self.like(x, batch_shape), row)

    def like(self, row: Array, batch_shape: Shape) -> Array:
        """Values of which only the form is known. An integer may be an index, so it is 0 or 1."""
        values = self._rng.uniform(-1, 1, batch_shape + row.shape)
        return np.asarray(values if row.dtype.kind == "f" else values > 0, row.dtype)

    def _values(self, field: Field, lead: Shape) -> Array:
        """Near zero, or near the bound that is nearest to it: some bounds are huge."""
        is_float = field.dtype.kind == "f"
        low, high = field.low.astype(np.float64), field.high.astype(np.float64)
        centre, reach = np.clip(0, low, high), 3 if is_float else 255
        low, high = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
        values = self._rng.uniform(low, high, lead + field.shape)
        return np.asarray(values if is_float else np.rint(values), field.dtype)


def examples_of(env: Environment, row_state: Nest = None) -> Examples:
    first = next(iter(leaves_of(env.action_space).values()))
    return Examples(env.observation_space, env.batched, first.batch_shape[env.batched :], row_state)


@ms.jit_class
class LastObservation:
    """The form of what an Actor was last given, since it is built with no observation space.

    Attributes:
        lead: The axes that stand before each of the network's vectors.
    """

    outline: Outline = ()
    lead: Shape = ()

    def examples(self, agents: Shape, row_state: Nest) -> Examples | None:
        batch = self.lead[: len(self.lead) - len(agents)]
        tensors = forms_in(self.outline)
        if (
            not tensors
            or batch + agents != self.lead
            or any(shape[: len(batch)] != batch for shape, _ in tensors)
        ):
            return None
        boxes = [_box(shape[len(batch) :], NP_DTYPES[dtype]) for shape, dtype in tensors]
        space = Space(space_of(put_together(self.outline, boxes)), narrow=False)
        return Examples(space, False, agents, row_state)


@ops.constexpr(check=False)
def note_observation(last: LastObservation, outline: Outline, lead: Shape) -> bool:
    last.outline, last.lead = outline, lead
    return True


def _box(shape: Shape, dtype: Any) -> spaces.Box:
    """An integer may be an index, and 0 and 1 are in any table."""
    return spaces.Box(-3, 3, shape, dtype) if dtype.kind == "f" else spaces.Box(0, 1, shape, dtype)
