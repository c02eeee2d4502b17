"""The bases of the wrapper cells whose work is a `Transform` on the host."""

import contextlib
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mindspore as ms
import numpy as np

from mindspore_envs.bridge.calls import HostCalls
from mindspore_envs.bridge.runtime import outside_graphs, wait_for_graphs
from mindspore_envs.cells.environment import (
    Environment,
    Step,
    StepWithInfo,
    reset_of,
    step_with_info_of,
    wiring_of,
)
from mindspore_envs.cells.wrappers.chain import Chain, chain_of, layers_of
from mindspore_envs.cells.wrappers.running_mean_std import (
    RunningMeanStd,
    loading_whole,
    parameters_of,
    switch_of,
)
from mindspore_envs.cells.wrappers.wrapper import Wrapper, route_through
from mindspore_envs.core import stored
from mindspore_envs.core.describing import described
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.transforms.base import Normalizer, Transform

_SAVED_KEY = re.compile(r"wrapper\.(frames|obs_norm|reward_norm)\.(\d+)\..+", re.DOTALL)


class TransformWrapper(Wrapper):
    """A wrapper cell that applies a `Transform`. A subclass's hooks see the transformed values."""

    def __init__(
        self, env: Environment, transform: Transform, statistics: Sequence[RunningMeanStd] = ()
    ) -> None:
        super().__init__(env)
        wiring = wiring_of(self)
        wiring.transform = transform
        wiring.parameters = tuple(x for each in statistics for x in parameters_of(each))
        twins = sum(type(wiring_of(cell).transform) is type(transform) for cell in layers_of(env))
        self._memory = _SavedMemory(env, Chain(env, [self]), f"{transform.title}.{twins}.")
        route_through(self, _Route(chain_of(env, self), self._memory))

    @outside_graphs
    def get_state(self) -> dict[str, Array]:
        return self._memory.get_state()

    @outside_graphs
    def set_state(self, state: Any) -> Nest:
        return super().set_state(state)


class _SavedMemory:
    """Adds a transform's memory to the wrapped environment's saved state, and restores both."""

    def __init__(self, env: Environment, own: Chain, title: str) -> None:
        self._env, self._prefix = env, stored.WRAPPER + title
        transform = own.transforms[0]
        self._memory = transform.memory
        self._optional = {self._prefix + key for key in transform.optional_memory}
        setup = {f"{transform.title} {name}": described(x) for name, x in transform.arguments}
        self._setup = {self._prefix + "setup": np.array(json.dumps(setup))} if setup else {}
        self._restore = own.function(own.pipeline.on_restore, own.pipeline.on_restore, learns=False)

    def get_state(self) -> dict[str, Array]:
        state = self._env.get_state()
        if not isinstance(state, dict):  # A user's own environment may save anything.
            return state
        wait_for_graphs()
        return (
            state | self._setup | {self._prefix + key: x.copy() for key, x in self._memory.items()}
        )

    def set_state(self, state: Any) -> Nest:
        """Restore both parts. The transform's is checked first, so a refusal changes nothing."""
        memory = {self._prefix + key: array for key, array in self._memory.items()}
        own: dict[str, Array] = {}
        is_path = isinstance(state, (str, os.PathLike))
        if zipfile.is_zipfile(state) if is_path else isinstance(state, Mapping):
            names: list[str] = []

            def is_own(key: str) -> bool:
                names.append(key)
                return key.startswith(self._prefix)

            limit = stored.room_for([*memory.values(), *self._setup.values()])
            own = stored.entries(state, is_own, limit)
            if memory and not own:
                _check_names(names)
        if own:
            state = state if stored.is_file(state) else {k: state[k] for k in state if k not in own}
            for key in own.keys() & self._setup.keys():  # The first release saved none.
                stored.check_setup(own.pop(key), self._setup[key])
            if not own.keys() & self._optional:
                memory = {key: x for key, x in memory.items() if key not in self._optional}
            own = stored.columns_from(own, memory)
        saved = {key.removeprefix(self._prefix): array for key, array in own.items()}
        return self._restore(self._env.set_state(state), [saved])


def _check_names(keys: list[str]) -> None:
    """Refuse a state with a wrapper key that no cell could have saved.

    A cell that finds no keys of its own starts afresh, which would hide a damaged name.
    """
    found = {key: _SAVED_KEY.fullmatch(key) for key in keys if key.startswith(stored.WRAPPER)}
    cells = {(match[1], int(match[2])) for match in found.values() if match}
    for key, match in found.items():
        if not match or (int(match[2]) and (match[1], int(match[2]) - 1) not in cells):
            raise ValueError(f"The state is damaged: no cell saves {key!r}. Use an earlier save.")


@ms.jit_class
class _Route:
    """The environment's methods with a chain of transforms applied to their results.

    Over a driver, the chain is part of the driver's operator. Otherwise it has one of its own.
    """

    def __init__(self, chain: Chain, memory: _SavedMemory) -> None:
        self._env, self.set_state = chain.source, memory.set_state
        self._is_fused = chain.driver is not None
        if chain.driver is not None:
            self._calls = HostCalls(*chain.moves(chain.driver), chain.function)
        else:
            pipeline, preview = chain.pipeline, chain.pipeline.preview()
            self._on_reset = chain.function(pipeline.on_reset, preview.on_reset)
            self._on_reset_where = chain.function(pipeline.on_reset_where, preview.on_reset_where)
            self._on_step = chain.function(pipeline.on_step, preview.on_step)
            self._check_branching = chain.function(
                pipeline.check_branching, preview.check_branching, learns=False
            )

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
        (self._calls if self._is_fused and self._env.batched else self._env).send(action, ids)

    def recv(self) -> StepWithInfo:
        if self._is_fused and self._env.batched:
            return self._calls.recv()
        results = self._env.recv()
        return self._on_step(results, None)

    def restore(self, snapshot: Any, rows: Any, ids: Any) -> Nest:
        if self._is_fused:
            return self._calls.restore(snapshot, rows, ids)
        self._check_branching()
        return self._on_reset(self._env.restore(snapshot, rows, ids), ids)


class NormalizerWrapper(TransformWrapper):
    """The base of the two normalisers. One that shares another's statistics starts frozen."""

    _statistics: tuple[RunningMeanStd, ...]

    def __init__(
        self,
        env: Environment,
        normalizer: Normalizer,
        statistics: Sequence[RunningMeanStd],
        is_shared: bool,
    ) -> None:
        super().__init__(env, normalizer, statistics)
        self._normalizer = normalizer
        object.__setattr__(self, "_statistics", tuple(statistics))
        normalizer.switch.is_frozen = is_shared
        normalizer.switches = tuple(map(switch_of, statistics))

    def cells_and_names(self, cells: Any = None, name_prefix: str = "") -> Iterator[Any]:
        return loading_whole(self._statistics, cells, super().cells_and_names(cells, name_prefix))

    @property
    def frozen(self) -> bool:
        """Whether the normaliser has stopped learning, by its own `freeze` or its statistics'.

        Example:
            >>> env = ObsNormEnv(make("CartPole-v1", 2))
            >>> env.frozen
            False
            >>> env.statistics.freeze()
            >>> env.frozen
            True
        """
        return self._normalizer.frozen

    @outside_graphs
    def freeze(self) -> None:
        """Stop this normaliser from updating its statistics, in compiled graphs too.

        Another that shares the statistics goes on updating them. Stepping a frozen normaliser that
        has no statistics yet is refused, since a checkpoint was probably forgotten.

        Raises:
            ValueError: A `Rollout` is collecting from the environment after `send`.

        Example:
            >>> env = ObsNormEnv(make("CartPole-v1", 2))
            >>> _ = env.reset()
            >>> env.freeze()
            >>> _ = env.step([0, 1])
            >>> int(env.statistics.count)
            2
        """
        self._set_frozen(True)

    @outside_graphs
    def unfreeze(self) -> None:
        """Let this normaliser update its statistics again, unless they are frozen themselves.

        Raises:
            ValueError: A `Rollout` is collecting from the environment after `send`.

        Example:
            >>> env = ObsNormEnv(make("CartPole-v1", 2))
            >>> env.freeze()
            >>> env.unfreeze()
            >>> env.frozen
            False
        """
        self._set_frozen(False)

    def _set_frozen(self, is_frozen: bool) -> None:
        if driver := wiring_of(list(layers_of(self))[-1]).driver:
            driver.check_idle()
        self._normalizer.switch.is_frozen = is_frozen


def check_share(kind: Any, share: Any, env: Environment) -> None:
    if share is not None and not isinstance(share, kind):
        raise TypeError(f"share must be a {kind.__name__}, got {type(share).__name__}.")
    if share is not None and any(
        getattr(cell, "statistics", None) == share.statistics for cell in layers_of(env)
    ):
        raise ValueError("env is normalised by these statistics already. Wrap another environment.")


@contextlib.contextmanager
def frozen_normalizers(env: Environment) -> Iterator[None]:
    """Freeze all of an environment's normalisers for the length of a `with` block.

    It serves `evaluate`, which reads only raw returns, so reward normalisers are skipped too.
    """
    cells = [cell for _, cell in env.cells_and_names() if isinstance(cell, NormalizerWrapper)]
    thawed = [cell for cell in cells if not cell.frozen]
    for cell in thawed:
        cell.freeze()
    for cell in cells:
        cell._normalizer.is_needed = cell._normalizer.changes_observations
    try:
        yield
    finally:
        for cell in thawed:
            cell.unfreeze()
        for cell in cells:
            cell._normalizer.is_needed = True
