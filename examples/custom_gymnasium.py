"""A Gymnasium environment of your own, with a Dict observation, stepped in a graph."""

from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import Tensor

from mindspore_envs import Rollout, evaluate, make


class Corridor(gymnasium.Env):
    """Walk left or right to the goal. Each step costs one."""

    def __init__(self, length: int = 9) -> None:
        self.length = length
        place = spaces.Discrete(length)
        self.observation_space = spaces.Dict(position=place, goal=place)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.choice(self.length, 2, replace=False)
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.position = np.clip(self.position + 2 * action - 1, 0, self.length - 1)
        arrived = self.position == self.goal
        return {"position": self.position, "goal": self.goal}, -1.0, arrived, False, {}


def towards_goal(observation: dict[str, Tensor]) -> Tensor:
    return (observation["goal"] > observation["position"]).astype(ms.int32)


env = make(Corridor, 4, seed=0, env_kwargs={"length": 7})
rollout = Rollout(env, towards_goal, num_steps=50)


@ms.jit
def arrivals() -> Tensor:
    return rollout(env.reset())[1]["done"].sum()


print("arrivals in 200 steps:", arrivals())
print("mean return:", evaluate(env, towards_goal, episodes=40).returns.mean())
