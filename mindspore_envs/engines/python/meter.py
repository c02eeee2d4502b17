"""Counting the source's own rewards and steps, underneath any wrappers."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from mindspore_envs.batch.episodes import Totals

# A reset option for the engine itself: go on with the source's game, as an autoreset would.
CONTINUE_GAME = "mindspore_envs.continue_game"


class SourceMeter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The innermost wrapper, which adds the source's rewards and steps to its row of the totals.

    `totals_at_reset` holds those of the episode that a reset ended, until the engine clears it.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.totals_at_reset: tuple[Any, int] | None = None
        self.may_be_reshaped = False
        self._is_reward_owed = False
        self.count_in(Totals((1,), ()), 0)  # A wrapper may step while it is being built.

    def count_in(self, totals: Totals, row: int) -> None:
        self._totals, self._row = totals, row

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        totals, row = self._totals, self._row
        # A wrapper may reset several times over; only the first of those ends a real episode.
        if self.totals_at_reset is None:
            self.totals_at_reset = totals.returns[row].copy(), totals.lengths[row]
        totals.clear(row)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.may_be_reshaped:
            self._totals.add(self._row, 0)
            self._is_reward_owed = True
            self.offer(reward)
            return observation, reward, terminated, truncated, info
        paid: Any = reward
        if not isinstance(paid, float):
            paid = np.asarray(paid, float)
            if paid.shape != self._totals.returns.shape[1:]:
                paid = paid.sum()  # A wrapper has joined several objectives into one reward.
        self._totals.add(self._row, paid)
        return observation, reward, terminated, truncated, info

    def offer(self, reward: Any) -> None:
        """Add `reward` to the return, if it is this step's first with the shape of the totals.

        It is called with the reward at each stage of its way out through the wrappers.
        """
        paid, returns = np.asarray(reward, float), self._totals.returns
        fits = paid.shape == returns.shape[1:] or (returns.ndim == 1 and paid.shape == (1,))
        if self._is_reward_owed and fits:
            returns[self._row] += paid.reshape(returns.shape[1:])
            self._is_reward_owed = False


class ReshapedRewardMeter(gymnasium.RewardWrapper[Any, Any]):
    """Offers a wrapper's reward to the `SourceMeter`.

    One goes round each wrapper that may be the one to give the reward its declared shape.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], meter: SourceMeter) -> None:
        super().__init__(env)
        self._meter, meter.may_be_reshaped = meter, True

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        self._meter.offer(reward)
        return reward
