"""The base of the normalising cells: a wrapper whose work is a `Stage` on the host."""

import contextlib
from collections.abc import Iterator
from typing import Any

from mindspore_envs.bridge.function import (
    HostFunction,
    as_variable,
    to_numpy,
    to_tensors,
    wait_for_graphs,
)
from mindspore_envs.cells.environment import Environment, Step, StepWithInfo
from mindspore_envs.cells.wrapper import Wrapper
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.host.stage import Stage, Staged


class Normalizer(Wrapper):
    """Over an engine, the stage joins the engine's operator. Otherwise it has its own."""

    def _use(self, stage: Stage, is_shared: bool) -> None:
        self._stage = stage
        self._is_frozen = stage.frozen = is_shared
        self._is_joined = self.env._host is not None
        if self._is_joined:
            host = Staged(self.env._host, stage)
            for name in ("reset", "reset_where", "step", "step_with_info", "recv"):
                function = HostFunction(getattr(host, name), getattr(host, f"preview_{name}"))
                setattr(self, f"_joined_{name}", function)
            self._offer_host(host)
        else:
            self._on_reset = HostFunction(stage.on_reset, stage.preview_reset)
            self._on_reset_where = HostFunction(stage.on_reset_where, stage.preview_reset)
            self._on_step = HostFunction(stage.on_step, stage.preview_step)

    def _shared_from(self, share: Any) -> Any:
        if share is not None and type(share) is not type(self):
            raise TypeError(f"share must be a {type(self).__name__}, got {type(share).__name__}.")
        return share

    @property
    def frozen(self) -> bool:
        """Whether the statistics are left as they are."""
        return self._is_frozen

    def freeze(self) -> None:
        """Stop this environment updating the statistics, in graphs already compiled too."""
        wait_for_graphs()
        self._is_frozen = self._stage.frozen = True

    def unfreeze(self) -> None:
        """Undo `freeze`."""
        wait_for_graphs()
        self._is_frozen = self._stage.frozen = False

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        if self._is_joined:
            return as_variable(self._joined_reset(ids, options))
        return as_variable(self._on_reset(self._reset_inner(ids, options), ids))

    def reset_where(self, mask: Any) -> Nest:
        if self._is_joined and self.batched:
            return as_variable(self._joined_reset_where(mask))
        observation = self.env.reset_where(mask)
        return as_variable(self._on_reset_where(observation, mask))

    def step(self, action: Nest, ids: Any = None) -> Step:
        if self._is_joined:
            return self._joined_step(action, ids)
        return self._on_step(self._step_inner(action, ids), ids)[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        if self._is_joined:
            return self._joined_step_with_info(action, ids)
        return self._on_step(self._step_inner(action, ids), ids)

    def recv(self) -> StepWithInfo:
        if self._is_joined and self.batched:
            return self._joined_recv()
        results = self.env.recv()
        return self._on_step(results, None)

    def set_state(self, state: Any) -> Nest:
        observation = map_leaves(to_numpy, self.env.set_state(state))
        return as_variable(to_tensors(self._stage.on_restore(observation)))


@contextlib.contextmanager
def frozen_normalizers(env: Environment) -> Iterator[None]:
    cells = [cell for _, cell in env.cells_and_names()]
    thawed = [cell for cell in cells if isinstance(cell, Normalizer) and not cell.frozen]
    for cell in thawed:
        cell.freeze()
    try:
        yield
    finally:
        for cell in thawed:
            cell.unfreeze()
