"""Scaling rewards by the spread of the discounted return."""

from typing import Any

import numpy as np

from mindspore_envs.batch.host import Transition
from mindspore_envs.core.nests import Nest
from mindspore_envs.host.moments import EPSILON, Moments
from mindspore_envs.host.stage import Stage


class RewardStage(Stage):
    def __init__(self, moments: Moments, shape: tuple[int, ...], discount: float) -> None:
        self._moments, self._discount = moments, discount
        self._returns = np.zeros(shape)

    def on_reset(self, observation: Nest, rows: Any) -> Nest:
        self._returns[... if rows is None else np.asarray(rows)] = 0
        return observation

    def on_reset_where(self, observation: Nest, mask: Any) -> Nest:
        return self.on_reset(observation, np.asarray(mask, bool))

    def on_restore(self, observation: Nest) -> Nest:
        return self.on_reset(observation, None)

    def on_step(self, results: Transition, rows: Any) -> Transition:
        observation, reward, done, info = results
        valid = info.get("valid", ...)
        if valid is not ...:
            rows = info["env_id"][valid]
        rows = ... if rows is None else np.asarray(rows)
        returns = np.asarray(self._returns[rows] * self._discount + reward[valid])
        if self.learns(self._moments):
            self._moments.add(returns)
        returns[done[valid] != 0] = 0
        self._returns[rows] = returns
        # Until returns have differed there is no spread to divide by.
        spread = np.where(self._moments.var > EPSILON, self._moments.spread(), 1)
        return Transition(observation, np.asarray(reward / spread, np.float32), done, info)
