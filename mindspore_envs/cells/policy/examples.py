"""Random arguments for a network, with which it is exported and checked."""

from typing import Any

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import ops

from mindspore_envs.bridge.outline import Outline, put_together
from mindspore_envs.bridge.tensors import NP_DTYPES, to_tensors
from mindspore_envs.cells.environment import Environment
from mindspore_envs.cells.spaces.space import Space, layout_of, leaves_of
from mindspore_envs.core.nests import Array, Nest, leaves, map_leaves
from mindspore_envs.spaces.field import Field, Shape
from mindspore_envs.spaces.layout import space_of


class Examples:
    """They have a row an instance, in place of the first axis of a `batched` space."""

    def __init__(self, space: Space, batched: bool, agents: Shape, row_state: Nest) -> None:
        self._layout, leads = layout_of(space, "observation")
        self._leads = [lead[batched:] for lead in leads]
        self._row_state, self._rng = row_state, np.random.default_rng(0)
        self.agents = agents

    def arguments(self, rows: int) -> tuple[Nest, ...]:
        parts = zip(self._layout.fields, self._leads, strict=True)
        observation = self._layout.join(self._values(field, (rows, *lead)) for field, lead in parts)
        if self._row_state is None:
            return (observation,)
        return observation, map_leaves(lambda row: self._remembered(row, (rows,)), self._row_state)

    def __call__(self, rows: int) -> list[Array]:
        return leaves(self.arguments(rows))

    def state(self, lead: Shape) -> Nest:
        return to_tensors(map_leaves(lambda row: self._remembered(row, lead), self._row_state))

    def _remembered(self, row: Array, lead: Shape) -> Array:
        values = self._rng.uniform(-(row.dtype.kind == "f"), 1, lead + self.agents + row.shape)
        return np.asarray(values, row.dtype)

    def _values(self, field: Field, lead: Shape) -> Array:
        """Near zero, or near the bound that is nearest to it: some bounds are huge."""
        is_float = field.dtype.kind == "f"
        low, high = field.low.astype(np.float64), field.high.astype(np.float64)
        centre, reach = np.clip(0, low, high), 3 if is_float else 255
        low, high = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
        values = self._rng.uniform(low, high, lead + field.shape)
        return np.asarray(values if is_float else np.rint(values), field.dtype)


def examples_of(env: Environment, row_state: Nest) -> Examples:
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
        tensors = [node[1:] for node in self.outline if node[0] == "tensor"]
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
