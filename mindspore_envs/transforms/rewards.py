"""Scaling rewards by the spread of the discounted return."""

from operator import itemgetter
from typing import Any

import numpy as np

from mindspore_envs.batch.host import Transition
from mindspore_envs.core.nests import Array, Nest, blank, map_leaves
from mindspore_envs.spaces.agents import AGENT_INFO, ALIVE, leaving
from mindspore_envs.transforms.base import Stage, index_of
from mindspore_envs.transforms.moments import EPSILON, Moments


class RewardStage(Stage):
    title = "reward_norm"

    def __init__(
        self, moments: Moments, shape: tuple[int, ...], discount: float, is_per_agent: bool
    ) -> None:
        self._moments, self._discount = moments, discount
        self._returns = np.zeros(shape)
        self._has_left = np.zeros(shape, bool) if is_per_agent else None
        self.reads = ("restarted", *(("next_observation", *AGENT_INFO) if is_per_agent else ()))

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        rows = index_of(rows)
        self._returns[rows] = 0
        if self._has_left is not None:
            self._has_left[rows] = False
        return observation

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        return self.on_reset(observation, np.asarray(mask, bool))

    def memory(self) -> dict[str, Array]:
        left = {} if self._has_left is None else {"has_left": self._has_left}
        return {"returns": self._returns} | left

    def on_restore(self, observation: Nest, has_memory: bool) -> Nest:
        return observation if has_memory else self.on_reset(observation, None)

    def on_step(self, results: Transition, rows: Any) -> Transition:
        if "valid" in results.info:
            real = map_leaves(lambda column: column[results.info["valid"]], results)
            self._count(self._returns_after(real, real.info["env_id"]))
        else:
            self._count(self._returns_after(results, index_of(rows)))
        return self._scaled(results)

    def on_rollout(self, results: Transition) -> Transition:
        scaled = self._scaled(results)
        info = {key: results.info[key] for key in self.reads if key in results.info}
        needed = Transition((), results.reward, results.done, info)
        steps = [map_leaves(itemgetter(time), needed) for time in range(len(results.done))]
        self._count(np.concatenate([self._returns_after(step, ...) for step in steps], None))
        return scaled

    def _scaled(self, results: Transition) -> Transition:
        if self.raw is not None:
            self.raw["reward"] = np.array(results.reward, np.float32)
        return results._replace(reward=self.scaled(results.reward))

    def scaled(self, reward: Array) -> Array:
        # Until returns have differed there is no spread to divide by.
        spread = np.where(self._moments.var > EPSILON, self._moments.spread(), 1)
        return np.asarray(reward / spread, np.float32)

    def blank_raw(self) -> dict[str, Array]:
        self.raw = self.raw or {}
        return {"reward": blank(self._returns.shape, np.float32)}

    def _count(self, returns: Array) -> None:
        if self.learns(self._moments):
            self._moments.add(returns)

    def _returns_after(self, results: Transition, rows: Any) -> Array:
        """Move the returns on by a step. Gives those that are to be counted."""
        returns = np.asarray(self._returns[rows] * self._discount + results.reward)
        # A lost episode's zero is no reward, and nor is that of an agent that is not there.
        is_real = ~results.info["restarted"] if "restarted" in results.info else None
        if self._has_left is not None:
            present = self._present(self._has_left, results, rows)
            is_real = present if is_real is None else present & is_real[..., None]
        counted = returns.copy() if is_real is None else returns[is_real]
        returns[results.done != 0] = 0
        self._returns[rows] = returns
        return counted

    def _present(self, has_left: Array, results: Transition, rows: Any) -> Array:
        left_now, after = leaving(results.info), results.info["next_observation"]
        # A wrapper may have hidden `alive`, which alone shows an agent that has yet to join.
        shows_alive = isinstance(after, dict) and ALIVE in after
        present = (after[ALIVE] | left_now) if shows_alive else ~has_left[rows]
        has_left[rows] = (has_left[rows] | left_now) & (results.done == 0)[..., None]
        return present
