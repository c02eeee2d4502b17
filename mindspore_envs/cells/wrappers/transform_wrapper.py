"""The bases of the wrapper cells whose work is a `Stage` on the host."""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import mindspore as ms

from mindspore_envs.batch.host import Host
from mindspore_envs.bridge.calls import HostCalls
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.bridge.tensors import to_numpy, to_tensors
from mindspore_envs.cells.environment import (
    Environment,
    Step,
    StepWithInfo,
    reset_of,
    step_with_info_of,
    wiring_of,
)
from mindspore_envs.cells.wrappers.wrapper import Wrapper, route_through
from mindspore_envs.core import stored
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.transforms.base import Stage, StagedHost, StagePreview
from mindspore_envs.transforms.raw import Normalizers
from mindspore_envs.transforms.rewards import RewardStage

_CHANGED_IN = {
    "observation": ("observation", "step", "step_with_info"),
    "reward": ("reward", "step", "step_with_info"),
}


class StageWrapper(Wrapper):
    """Over a host, the stage fuses with the host's operator. Otherwise it has its own.

    A subclass's hooks see what the stage gives.
    """

    def __init__(self, env: Environment, stage: Stage) -> None:
        super().__init__(env)
        self._stage = stage
        inner = wiring_of(env).host
        host = None if inner is None else StagedHost(inner, stage)
        twins = sum(type(getattr(cell, "_stage", None)) is type(stage) for cell in _layers(env))
        self._prefix = f"{stored.WRAPPER}{stage.title}.{twins}."
        route_through(self, _StagedRoute(env, stage, host, self._prefix))
        wiring_of(self).offer_stage(self, wiring_of(env), stage)
        if host is not None:
            wiring_of(self).offer_host(self, host)

    def get_state(self) -> dict[str, Array]:
        state = self.env.get_state()
        if not isinstance(state, dict):  # A user's own environment may save anything.
            return state
        wait_for_graphs()
        return state | {self._prefix + key: x.copy() for key, x in self._stage.memory().items()}


def _layers(env: Environment | None) -> Iterator[Environment]:
    while env is not None:
        yield env
        env = wiring_of(env).inner


@ms.jit_class
class _StagedRoute:
    def __init__(self, env: Environment, stage: Stage, host: Host | None, prefix: str) -> None:
        self._env, self._stage, self._prefix = env, stage, prefix
        self._is_fused = host is not None
        if host is not None:
            self._calls = HostCalls(host)
        else:
            preview = StagePreview(stage)
            self._on_reset = HostFunction(stage.on_reset, preview.on_reset)
            self._on_reset_where = HostFunction(stage.on_reset_where, preview.on_reset)
            self._on_step = HostFunction(stage.on_plain_step, preview.on_plain_step)

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest:
        if self._is_fused:
            return self._calls.reset(ids, options)
        return self._on_reset(reset_of(self._env, ids, options), ids)

    def reset_where(self, mask: Any) -> Nest:
        if self._is_fused and self._env.batched:
            return self._calls.reset_where(mask)
        observation = self._env.reset_where(mask)
        return self._on_reset_where(observation, mask)

    def step(self, action: Nest, ids: Any = None) -> Step:
        if self._is_fused:
            return self._calls.step(action, ids)
        return self._on_step(step_with_info_of(self._env, action, ids), ids)[:3]

    def step_with_info(self, action: Nest, ids: Any = None) -> StepWithInfo:
        if self._is_fused:
            return self._calls.step_with_info(action, ids)
        return self._on_step(step_with_info_of(self._env, action, ids), ids)

    def send(self, action: Nest, ids: Any = None) -> None:
        self._env.send(action, ids)

    def recv(self) -> StepWithInfo:
        if self._is_fused and self._env.batched:
            return self._calls.recv()
        results = self._env.recv()
        return self._on_step(results, None)

    def set_state(self, state: Any) -> Nest:
        """Its own part is checked first and restored last, so a refusal changes nothing."""
        wait_for_graphs()
        memory = {self._prefix + key: array for key, array in self._stage.memory().items()}
        own: dict[str, Array] = {}
        is_file = isinstance(state, (str, os.PathLike)) and zipfile.is_zipfile(state)
        if is_file or isinstance(state, Mapping):
            limit = stored.room_for(memory.values())
            own = stored.entries(state, lambda key: key.startswith(self._prefix), limit)
        if own:
            own = stored.columns_from(own, memory)
            state = state if is_file else {key: state[key] for key in state if key not in own}
        observation = map_leaves(to_numpy, self._env.set_state(state))
        for key, array in own.items():
            memory[key][...] = array
        return to_tensors(self._stage.on_restore(observation, bool(own)))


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


def normalizers_of(env: Environment) -> tuple[Normalizers, Environment, str | None]:
    """Its normalisers, and the environment whose observations are raw.

    If they could not be applied to stored values there are none, and a cell is named as the cause.
    """
    found: dict[str, Any] = {}
    changed_by: dict[str, str] = {}
    source = env
    for cell in _layers(env):
        changes = {kind for kind, hooks in _CHANGED_IN.items() if _overrides(cell, hooks)}
        if isinstance(cell, StageWrapper):
            kind = "reward" if isinstance(cell._stage, RewardStage) else "observation"
            if isinstance(cell, Normalizer):
                if obstacle := changed_by.get(kind) or (kind in changes and type(cell).__name__):
                    return Normalizers(), env, obstacle
                found[kind] = cell._stage
                source = cell.env if kind == "observation" else source
            changes.add(kind)
        changed_by |= dict.fromkeys(changes, type(cell).__name__)
    return Normalizers(**found), source, None


def _overrides(cell: Environment, hooks: tuple[str, ...]) -> bool:
    return any(getattr(type(cell), name, None) is not getattr(Wrapper, name) for name in hooks)


def check_share(kind: type, share: Any) -> None:
    if share is not None and not isinstance(share, kind):
        raise TypeError(f"share must be a {kind.__name__}, got {type(share).__name__}.")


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
