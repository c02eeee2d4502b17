"""A batch as a `VecEnv` of Stable-Baselines3. Importing this module imports that package."""

import re
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.cells.views.arrays import ArrayEnv, summed
from mindspore_envs.cells.views.trainers import as_action, instance_infos, row_of
from mindspore_envs.core.nests import Array, Nest, map_leaves
from mindspore_envs.core.seeds import seeds_for
from mindspore_envs.spaces.layout import Layout

Indices = int | Iterable[int] | None
# What a cell raises when it has no Python instances to ask.
_NO_INSTANCES = (ValueError, NotImplementedError)


class SB3View(VecEnv):
    """The `VecEnv` that `to_sb3` returns. It reports each episode as a `Monitor` would."""

    def __init__(self, arrays: ArrayEnv) -> None:
        if arrays.env.agents:
            raise ValueError(
                "Stable-Baselines3 trains one agent, and this environment has "
                f"{len(arrays.env.agents)}. For a team, use to_xuance or Rollout."
            )
        self._arrays, self._env = arrays, arrays.env
        super().__init__(arrays.env.num_envs, *arrays.spaces)
        self.metadata["render_fps"] = arrays.render_fps
        self._action_layout = Layout(self.action_space, "action")
        self._actions: Any = None
        self._started = time.time()

    def seed(self, seed: int | None = None) -> list[int]:
        seeds = list(seeds_for(seed, self.num_envs))
        self._env.seed(seeds[0])
        return seeds

    def reset(self) -> Nest:
        options: list[dict[str, Any]] = self._options
        if len(options) != self.num_envs:
            raise ValueError(
                f"set_options takes one dict, or a list of {self.num_envs}, got {len(options)}."
            )
        if not any(options) or all(each is options[0] for each in options):
            observation = self._arrays.observed(self._env.reset(options=options[0] or None))
        else:
            rows = [
                self._arrays.observed(self._env.reset([row], each or None))
                for row, each in enumerate(options)
            ]
            observation = map_leaves(lambda *parts: np.concatenate(parts), *rows)
        self._options: list[dict[str, Any]] = [{} for _ in options]
        return observation

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Nest, Array, Array, list[dict[str, Any]]]:
        actions, self._actions = self._actions, None
        if actions is None:
            raise ValueError("step_wait has nothing to wait for. Call step_async first.")
        observation, reward, done, info = self._arrays.step(as_action(self._action_layout, actions))
        infos = instance_infos(info, reward if reward.ndim > 1 else None, self.num_envs)
        for each in infos:
            each["TimeLimit.truncated"] = False
        if np.count_nonzero(done):
            self._report_endings(infos, np.flatnonzero(done), info)
        reward = summed(reward, 1).astype(np.float32)
        return self._arrays.observed(observation), reward, done.copy(), infos

    def _report_endings(self, infos: list[dict[str, Any]], rows: Array, info: Nest) -> None:
        finals = self._arrays.observed(info["next_observation"], rows)
        is_cut = info["truncated"] & ~info["terminated"]
        for index, row in enumerate(rows.tolist()):
            infos[row]["terminal_observation"] = row_of(finals, index)
            infos[row]["TimeLimit.truncated"] = bool(is_cut[row])
            if info["episode_over"][row]:
                infos[row]["episode"] = {
                    "r": float(info["episode_return"][row].sum()),
                    "l": int(info["episode_length"][row]),
                    "t": round(time.time() - self._started, 6),
                }

    def get_images(self) -> list[Any]:
        return self._env.render() if self.render_mode == "rgb_array" else [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        try:
            # Reading a method in a worker would send its whole instance here.
            return all(self._env.call("has_wrapper_attr", attr_name))
        except _NO_INSTANCES:
            return super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        rows = self._rows(indices)
        if attr_name == "render_mode":
            return [self._arrays.render_mode] * len(rows)
        try:
            values = self._env.get_attr(attr_name)
        except _NO_INSTANCES as error:
            raise AttributeError(str(error)) from error
        return [values[row] for row in rows]

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        if rows := sorted(set(self._rows(indices))):
            self._env.set_attr(attr_name, value, None if indices is None else rows)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        rows = self._rows(indices)
        if method_name in ("reset", "step", "close"):
            raise ValueError(f"Call the VecEnv's own {method_name}, which keeps count of episodes.")
        if not rows:
            return []
        if method_name == "render":
            frames = self._env.render()
            return [frames[row] for row in rows]
        if sorted(rows) == list(range(self.num_envs)):
            results = self._env.call(method_name, *method_args, **method_kwargs)
            return [results[row] for row in rows]
        driver = self._arrays.driver
        if not driver:
            raise ValueError(
                "This environment cannot call only some of its instances. Leave indices out."
            )
        wait_for_graphs()
        # The driver takes each instance once, and one that is named twice is to be called twice.
        groups = [rows] if len(set(rows)) == len(rows) else [[row] for row in rows]
        return [
            result
            for group in groups
            for result in driver.call(method_name, method_args, method_kwargs, group)
        ]

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        rows = self._rows(indices)
        is_cell = any(isinstance(cell, wrapper_class) for cell in self._arrays.cells)
        if is_cell or wrapper_class is Monitor:
            return [True] * len(rows)
        try:
            # Gymnasium names each layer here, as in <TimeLimit<OrderEnforcing<CartPoleEnv>>>.
            layers = self._env.call("__str__")
        except _NO_INSTANCES:
            return [False] * len(rows)
        names = _names_of(wrapper_class)
        return [not names.isdisjoint(re.findall(r"<(\w+)", layers[row])) for row in rows]

    def close(self) -> None:
        self._env.close()

    def _rows(self, indices: Indices) -> list[int]:
        every = range(self.num_envs)
        if indices is None:
            return list(every)
        chosen = list(indices) if isinstance(indices, Iterable) else [indices]
        if any(not -len(every) <= index < len(every) for index in chosen):
            raise IndexError(f"indices must name some of {len(every)} instances, got {chosen}.")
        return [every[index] for index in chosen]


def _names_of(kind: type) -> set[str]:
    """Return the names of a class and of all its subclasses."""
    return {kind.__name__}.union(*map(_names_of, type.__subclasses__(kind)))
