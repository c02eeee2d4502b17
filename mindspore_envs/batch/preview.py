"""A driver's calls while a graph compiles, when only shapes and dtypes are known."""

from typing import Any

import numpy as np

from mindspore_envs.batch.engine import refuse_branching
from mindspore_envs.batch.ids import batch_shape_of, check_mask
from mindspore_envs.batch.moves import Step, Transition
from mindspore_envs.batch.spec import Spec
from mindspore_envs.batch.table import blank_results
from mindspore_envs.core.nests import Array, Nest, blank
from mindspore_envs.core.snapshots import Form, check_form, check_rows_form
from mindspore_envs.spaces.field import Shape


class Preview:
    """Stands in for a driver while a graph compiles. It checks shapes, and returns blanks."""

    def __init__(self, spec: Spec, batch_shape: Shape, wait_num: int, form: Form | None) -> None:
        self._spec, self._batch_shape, self._wait_num = spec, batch_shape, wait_num
        self._form = form

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        return self._spec.observation.blank(batch_shape_of(ids, self._batch_shape))

    def reset_where(self, mask: Any) -> Nest:
        check_mask(mask, *self._batch_shape)
        return self.reset()

    def step_with_info(self, action: Nest, ids: Any = None) -> Transition:
        batch_shape = batch_shape_of(ids, self._batch_shape)
        self._spec.action.check_form(action, batch_shape)
        return blank_results(self._spec, batch_shape)

    def step(self, action: Nest, ids: Any = None) -> Step:
        return self.step_with_info(action, ids).without_info()

    def send(self, action: Nest, ids: Any = None) -> None:
        self.step_with_info(action, ids)

    def recv(self) -> Transition:
        batch_shape = (self._wait_num,)
        results = blank_results(self._spec, batch_shape)
        results.info.update(env_id=blank(batch_shape, np.int32), valid=blank(batch_shape, bool))
        return results

    def snapshot(self, ids: Any = None) -> dict[str, Array]:
        form, batch_shape = (
            self._form or refuse_branching(),
            batch_shape_of(ids, self._batch_shape) or (1,),
        )
        return {key: blank(batch_shape + row.shape, row.dtype) for key, row in form.items()}

    def restore(self, snapshot: Any, rows: Any = None, ids: Any = None) -> Nest:
        count = check_form(snapshot, self._form or refuse_branching())[1]
        check_rows_form(rows, count, *batch_shape_of(ids, self._batch_shape) or (1,))
        return self.reset(ids)
