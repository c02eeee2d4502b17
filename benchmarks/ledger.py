"""An environment whose every value is known, and the check of a trajectory against it.

Workers import this module, so it keeps clear of MindSpore.
"""

import os
import signal
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.core.nests import Array, Nest

NUM_ACTIONS, GOAL, LONGEST = 4, 14, 10
# A wide observation takes longer to write, so more kills leave one half-written.
COPIES = 64
# A worker that the alarm has not yet ended is killed this many steps later.
DYING_STEPS = 4


class Ledger(gymnasium.Env[Array, int]):
    """It shows its index, episode, step count and sum of actions. An episode ends at `GOAL`."""

    observation_space = spaces.Box(0, np.inf, (4 * COPIES,))
    action_space = spaces.Discrete(NUM_ACTIONS)

    def __init__(self, index: int) -> None:
        self.index, self.episode = index, -1
        self._steps_to_live: int | None = None

    def doom(self, index: int, steps: int, seconds: float) -> None:
        """Instance `index` takes `steps` steps, and ends its worker `seconds` into the next."""
        if index == self.index:
            self._steps_to_live, self._seconds = steps, seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self.episode, self.length, self.total = self.episode + 1, 0, 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, Any]:
        if self._steps_to_live is not None:
            self._count_down(self._steps_to_live)
        self.length, self.total = self.length + 1, self.total + int(action)
        is_won = self.total >= GOAL
        return self.observe(), float(action), is_won, self.length == LONGEST and not is_won, {}

    def observe(self) -> Array:
        return np.array([self.index, self.episode, self.length, self.total] * COPIES, np.float32)

    def _count_down(self, left: int) -> None:
        self._steps_to_live = left - 1
        if left == 0:
            # With no handler, the alarm is as sudden as SIGKILL, and lands on any instruction.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, self._seconds)
        elif left == -DYING_STEPS:
            os.kill(os.getpid(), signal.SIGKILL)


class Audit:
    """Plays the same actions on ledgers of its own, from one trajectory to the next."""

    def __init__(self, episodes: list[int]) -> None:
        """Each instance stands at the start of the episode with that number."""
        self._twins = [Ledger(index) for index in range(len(episodes))]
        self.rows = 0
        for twin, episode in zip(self._twins, episodes, strict=True):
            twin.episode = episode - 1
            twin.reset()

    def check(self, trajectory: Nest, last_observation: Array, lost: range) -> None:
        """The instances in `lost`, and no others, must have one restarted row, at one time."""
        columns = trajectory | trajectory["info"]
        restarted = columns.get("restarted", np.zeros_like(columns["done"]))
        times, instances = np.nonzero(restarted)
        if instances.tolist() != list(lost) or len(set(times)) > 1:
            raise SystemExit(f"{lost} were lost, and {instances} were restarted at {times}.")
        for (time, index), action in np.ndenumerate(columns["action"]):
            for key, right in self._row(index, action, restarted[time, index]).items():
                if np.any(columns[key][time, index] != right):
                    got = np.ravel(columns[key][time, index])[:4]
                    raise SystemExit(
                        f"Instance {index} has a wrong {key} at step {time}: it begins {got}, "
                        f"and should begin {np.ravel(right)[:4]}."
                    )
            self.rows += 1
        if not np.array_equal(last_observation, [twin.observe() for twin in self._twins]):
            raise SystemExit("The observation that the rollout returned is wrong.")

    def _row(self, index: int, action: int, is_restarted: bool) -> dict[str, Any]:
        twin = self._twins[index]
        observation = twin.observe()
        following, reward, terminated, truncated, _ = (
            (observation, 0, False, True, {}) if is_restarted else twin.step(action)
        )
        row = {
            "observation": observation,
            "next_observation": following,
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
            "done": terminated or truncated,
            "episode_over": (terminated or truncated) and not is_restarted,
            "episode_return": twin.total,
            "episode_length": twin.length,
        }
        if is_restarted:
            self._twins[index] = Ledger(index)
        if row["done"]:
            self._twins[index].reset()
        return row
