"""A driver with a pipeline after it, which together are one operator."""

from typing import Any

from mindspore_envs.batch.moves import Moves, Step, Transition
from mindspore_envs.core.nests import Nest
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.pipeline import Pipeline


class TransformedMoves:
    """The `Moves` of a driver or its preview, with a pipeline applied to actions and results.

    `action` is the layout of the driver's action.
    """

    def __init__(self, inner: Moves, pipeline: Pipeline, action: Layout) -> None:
        self._inner, self._pipeline, self._action = inner, pipeline, action
        self._acting = [each for each in reversed(pipeline.transforms) if each.changes_actions]

    def _acted(self, action: Nest) -> Nest:
        for transform in self._acting:
            action = self._action.join(transform.act(self._action.split(action)))
        return action

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        return self._pipeline.on_reset(self._inner.reset(ids, options), ids)

    def reset_where(self, mask: Any) -> Nest:
        return self._pipeline.on_reset_where(self._inner.reset_where(mask), mask)

    def step_with_info(self, action: Nest, ids: Any = None) -> Transition:
        return self._pipeline.on_step(self._inner.step_with_info(self._acted(action), ids), ids)

    def step(self, action: Nest, ids: Any = None) -> Step:
        return self.step_with_info(action, ids).without_info()

    def send(self, action: Nest, ids: Any = None) -> None:
        self._inner.send(self._acted(action), ids)

    def recv(self) -> Transition:
        return self._pipeline.on_step(self._inner.recv())

    def restore(self, snapshot: Any, rows: Any = None, ids: Any = None) -> Nest:
        self._pipeline.check_branching()
        return self._pipeline.on_reset(self._inner.restore(snapshot, rows, ids), ids)
