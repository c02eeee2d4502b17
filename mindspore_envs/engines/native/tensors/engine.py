"""The engine over a batch of PyTorch tensors."""

from typing import Any

import numpy as np
import torch

from mindspore_envs.adapters.batches import tensor_api
from mindspore_envs.batch.engine import EVERY_ROW, Engine, Ids, rows_of
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.nests import Array
from mindspore_envs.core.seeds import Seeds, seeds_for
from mindspore_envs.engines.native.base import NativeEngine
from mindspore_envs.engines.native.tensors.apis import APIS, Api, Stepped
from mindspore_envs.engines.native.tensors.transfer import (
    fetched,
    to_device,
    to_host,
    without_empty_parts,
)


def open_engine(source: Any, options: Options) -> Engine:
    options.refuse_worker_options()
    options.refuse("wrappers", "env_kwargs", why="this simulator is built; configure it first")
    api = APIS[tensor_api(source)](source)
    if not (options.resets_itself or api.waits_at_endings):
        raise ValueError(
            "This simulator begins new episodes by itself, so autoreset cannot be off. Leave "
            "autoreset out, or build ManiSkill's with auto_reset=False."
        )
    return TensorEngine(api, options)


class TensorEngine(NativeEngine):
    def __init__(self, api: Api, options: Options) -> None:
        observed = without_empty_parts(api.observation_space)
        spec = Spec(observed, api.action_space, (), options.info or {}, options.narrow)
        super().__init__(spec, options)
        self._api = api
        # Without a seed of ours, the one in the simulator's own configuration stands.
        self.starts_seeded = options.seed is None
        if options.seed is not None:
            self._check_seeds(seeds_for(options.seed, self.size))
        self._seed: int | None = None
        self._is_running = self._has_stepped = False
        # The observation, as NumPy arrays, of a step in which the simulator began new episodes.
        self._starts: Any = None
        api.take_over()

    def _check_seeds(self, seeds: Seeds) -> None:
        if not self._api.can_reset:
            raise ValueError(
                "This simulator has no reset, so its first episodes began before any seed could "
                "reach it. Leave seed out, and call torch.manual_seed before you build it."
            )
        if not isinstance(seeds, range):
            raise ValueError("A batch of tensors has one generator. Give one seed, not a list.")

    def seed(self, seeds: Seeds) -> None:
        self._check_seeds(seeds)
        self._seed = seeds[0]

    def check_subset(self) -> None:
        raise ValueError("A batch of tensors steps all its instances together. Leave ids out.")

    def check_reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        api = self._api
        if options and (not api.takes_options or "env_idx" in options):
            raise ValueError(
                "This simulator's reset cannot take these options. Leave them out, and name "
                "instances with ids."
            )
        if self._has_stepped and not api.can_reset:
            raise ValueError(
                "This simulator has no reset, so it cannot start again once it has stepped. Go on "
                "from the last observation, or build a new one."
            )
        is_whole_needed = not (api.can_reset_rows and self._is_running and self._seed is None)
        if ids is not None and len(ids) < self.size and is_whole_needed:
            when = " at first, after seed and after a failure" if api.can_reset_rows else ""
            raise ValueError(
                f"This simulator resets all its instances together{when}. Call reset()."
            )

    def reset(self, ids: Ids, options: dict[str, Any] | None) -> None:
        self._reset(None if ids is None or len(ids) == self.size else ids, self._seed, options)
        self.totals.clear(rows_of(ids))
        self._seed, self._is_running = None, True

    def _reset(self, ids: Ids, seed: int | None, options: Any) -> None:
        with self.reporting("reset"), torch.no_grad():
            rows = self._on_device(ids)
            self._write_rows(ids, self._api.reset(rows, seed, options), rows)

    def _on_device(self, ids: Ids) -> torch.Tensor | None:
        return None if ids is None else to_device(ids.astype(np.int64), self._api.device)

    def _write_rows(self, ids: Ids, batch: Any, rows: torch.Tensor | None) -> None:
        self.write_observation(rows_of(ids), fetched(self.spec.observation.nest, batch, rows))

    def step(self, ids: Ids) -> None:
        self._has_stepped = True
        with self.reporting("step"), torch.no_grad():
            actions = self.spec.action.for_source(self.table.action, EVERY_ROW)
            stepped = self._api.step(to_device(actions, self._api.device))
            for flags in (stepped.terminated, stepped.truncated):
                self.spec.reward.check_output(flags, (self.size,))
            (reward,) = self.spec.reward.check_output(to_host(stepped.reward), (self.size,))
            self._write_observations(stepped)
            self.totals.add(EVERY_ROW, reward)
            declared = self.spec.declared_layouts.items()
            given = stepped.info
            self.keys_seen.update(given)
            info = {key: fetched(own.nest, given[key]) for key, own in declared if key in given}
            self.write_declared(EVERY_ROW, info)
        self.finish_step(EVERY_ROW, reward, stepped.terminated, stepped.truncated)

    def _write_observations(self, stepped: Stepped) -> None:
        """Write what the step led to, which at an ending is not the next episode's start."""
        observation = fetched(self.spec.observation.nest, stepped.observation)
        ended = np.flatnonzero(stepped.terminated | stepped.truncated)
        self._starts = observation if stepped.has_restarted and len(ended) else None
        if self._starts is None:
            self.write_observation(EVERY_ROW, observation)
            return
        before = [column[ended] for column in self.table.observation]
        self.write_observation(EVERY_ROW, observation)
        if stepped.final is not None:
            self._write_rows(ended, stepped.final, self._on_device(ended))
        elif self._api.repeats_last_observation:
            self.write_observation(ended, self.spec.observation.join(before))
        else:
            raise ValueError(self._api.no_final_observations())

    def start_next(self, ended: Array) -> None:
        if self._starts is None:
            self._reset(ended, None, None)
        else:
            self.write_observation(EVERY_ROW, self._starts)

    def abandon(self) -> None:
        super().abandon()
        self._is_running = False

    def render_mode(self) -> str | None:
        return None

    def render(self, ids: Ids) -> list[Any]:
        raise ValueError("A batch of tensors draws one scene. Call the simulator's own render.")

    def close(self) -> None:
        self._api.close()
