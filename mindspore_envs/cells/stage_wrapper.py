"""The bases of the wrapper cells whose work is a `Stage` on the host."""

import contextlib
from collections.abc import Iterator
from typing import Any

from mindspore_envs.batch.host import Transition
from mindspore_envs.bridge.calls import HostCalls
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.bridge.tensors import as_variable, to_numpy, to_tensors
from mindspore_envs.cells.environment import (
    Environment,
    Step,
    StepWithInfo,
    reset_of,
    step_with_info_of,
    wiring_of,
)
from mindspore_envs.cells.wrapper import Wrapper
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.host.stage import Stage, StagedHost, StagePreview


class StageWrapper(Wrapper):
    """Over a host, the stage fuses with the host's operator. Otherwise it has its own."""

    def __init__(self, env: Environment, stage: Stage) -> None:
        super().__init__(env)
        self._stage = stage
        inner = wiring_of(env).host
        self._is_fused = inner is not None
        if inner is not None:
            host = StagedHost(inner, stage)
            self._calls = HostCalls(host)
            wiring_of(self).offer_host(self, host)
        else:
            preview = StagePreview(stage)
            self._on_reset = HostFunction(stage.on_reset, preview.on_reset)
            self._on_reset_where = HostFunction(stage.on_reset_where, preview.on_reset)
            self._on_step = HostFunction(
                lambda results, ids: stage.on_step(Transition(*results), ids),
                lambda results, ids: preview.on_step(Transition(*results), ids),
            )

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        if self._is_fused:
            return as_variable(self._calls.reset(ids, options))
        return as_variable(self._on_reset(reset_of(self.env, ids, options), ids))

    def reset_where(self, mask: Any) -> Nest:
        if self._is_fused and self.batched:
            return as_variable(self._calls.reset_where(mask))
        observation = self.env.reset_where(mask)
        return as_variable(self._on_reset_where(observation, mask))

    def step(self, action: Nest, ids: Any = None) -> Step:
        if self._is_fused:
            return self._calls.step(action, ids)
        return self._on_step(step_with_info_of(self.env, action, ids), ids)[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        if self._is_fused:
            return self._calls.step_with_info(action, ids)
        return self._on_step(step_with_info_of(self.env, action, ids), ids)

    def recv(self) -> StepWithInfo:
        if self._is_fused and self.batched:
            return self._calls.recv()
        results = self.env.recv()
        return self._on_step(results, None)

    def set_state(self, state: Any) -> Nest:
        observation = map_leaves(to_numpy, self.env.set_state(state))
        return as_variable(to_tensors(self._stage.on_restore(observation)))


class Normalizer(StageWrapper):
    """A stage that learns statistics. One that shares another's starts frozen."""

    def __init__(self, env: Environment, stage: Stage, is_shared: bool) -> None:
        super().__init__(env, stage)
        self._is_frozen = stage.frozen = is_shared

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


def check_share(owner: Normalizer, share: Any) -> None:
    if share is not None and type(share) is not type(owner):
        raise TypeError(f"share must be a {type(owner).__name__}, got {type(share).__name__}.")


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
