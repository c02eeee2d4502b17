"""Counting what the source itself paid and ran, underneath any wrappers."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np


class Tally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The innermost wrapper. `closed` holds the totals of the episode that a reset last ended."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.paid: Any = 0.0
        self.ran = 0
        self.closed: tuple[Any, int] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # A wrapper may reset several times over; only the first of those ends a real episode.
        self.closed = self.closed or (self.paid, self.ran)
        self.paid, self.ran = 0.0, 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        reward = result[1]
        self.paid = self.paid + (reward if isinstance(reward, float) else np.asarray(reward, float))
        self.ran += 1
        return result
