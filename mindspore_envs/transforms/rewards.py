"""Scaling rewards by the spread of the discounted return."""

from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, blank
from mindspore_envs.spaces.agents import AGENT_INFO, leaving
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.base import Memory, Normalizer, Rows, Statistics
from mindspore_envs.transforms.moments import EPSILON


class ScaleRewards(Normalizer):
    """The transform of `RewardNormEnv`. Its memory is the discounted returns, and who has left.

    Args:
        batch_shape: The axes of the batch, and of the agents if each has a reward.
        shape: The shape of one reward.
        alive: The index of the observation's field that says which agents are there, if any does.
    """

    title = "reward_norm"

    def __init__(
        self,
        batch_shape: Shape,
        shape: Shape,
        discount: float,
        is_per_agent: bool,
        alive: int | None,
    ) -> None:
        left = {"has_left": np.zeros(batch_shape, bool)} if is_per_agent else {}
        super().__init__({"returns": np.zeros(batch_shape + shape)} | left)
        self._discount, self._alive, self.shapes = discount, alive, (shape,)
        self.arguments = (("discount", discount),)
        self.reads = ("restarted", *(("next_observation", *AGENT_INFO) if is_per_agent else ()))

    def apply(self, rows: Rows, statistics: Statistics, memory: Memory) -> tuple[Rows, Memory]:
        if rows.reward is None:
            return rows, {}
        (moments,) = statistics
        # Until returns have differed there is no spread to divide by.
        spread: Any
        if moments.var.ndim:
            spread = np.where(moments.var > EPSILON, moments.spread(), 1)
        else:
            spread = moments.spread() if moments.var.item() > EPSILON else 1.0
        reward = np.asarray(rows.reward / spread, np.float32)
        return Rows(rows.observation, rows.starts, rows.done, reward, rows.final, rows.info), {}

    def learn(
        self, rows: Rows, statistics: Statistics, memory: Memory
    ) -> tuple[Statistics, Memory]:
        if rows.done is None:
            return statistics, {key: _cleared(x, rows.starts[0]) for key, x in memory.items()}
        returns, running = rows.reward.astype(np.float64), memory["returns"]
        for time in range(len(returns)):
            now = returns[time, ...]
            now += running * self._discount
            running = _cleared(now, rows.done[time])
        latest = {"returns": running}
        # A lost episode's zero is no reward, and nor is that of an agent that is not there.
        is_real = ~rows.info["restarted"] if "restarted" in rows.info else None
        if "has_left" in memory:
            present, latest["has_left"] = self._present(rows, memory["has_left"])
            is_real = present if is_real is None else present & is_real[..., None]
        counted = returns if is_real is None else returns[is_real]
        return (self.merged(statistics, 0, counted),), latest

    def _present(self, rows: Rows, has_left: Array) -> tuple[Array, Array]:
        """Return which agents took each step, and which have left after the last."""
        leaves = np.broadcast_to(leaving(rows.info), (len(rows.done), *has_left.shape))
        present = np.empty(leaves.shape, bool)
        for time, done in enumerate(rows.done):
            present[time] = ~has_left
            has_left = _cleared(has_left | leaves[time], done)
        # A wrapper may have hidden `alive`, which alone shows an agent that has yet to join.
        if self._alive is not None:
            present = (rows.final or rows.observation)[self._alive] | leaves
        return present, has_left

    def blank_raw(self) -> dict[str, Array]:
        return {"reward": blank(self.memory["returns"].shape, np.float32)}

    def raw_of(self, rows: Rows, memory: Memory, is_shown: bool = False) -> dict[str, Array]:
        return {"reward": np.array(rows.reward, np.float32)}


def _cleared(values: Array, instances: Array) -> Array:
    if np.count_nonzero(instances):
        values = values.copy()
        values[instances] = 0
    return values
