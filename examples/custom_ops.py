"""An environment in MindSpore operators alone: its state is a Parameter, its step a graph."""

import mindspore as ms
from gymnasium import spaces
from mindspore import Tensor, ops

from mindspore_envs import Environment, Rollout, Space


class Homing(Environment):
    """Steer a point to the origin. Each step costs its distance."""

    autoreset = True

    def __init__(self, num_envs: int) -> None:
        super().__init__()
        self.observation_space = Space(spaces.Box(-1, 1, (2,)), (num_envs,))
        self.action_space = Space(spaces.Box(-0.1, 0.1, (2,)), (num_envs,))
        self.position = ms.Parameter(ops.zeros((num_envs, 2)), "position", requires_grad=False)

    def reset(self) -> Tensor:
        start = self.observation_space.sample()
        ops.assign(self.position, start)
        return start  # Returning the Parameter itself would alias all earlier results.

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        moved = self.observation_space.clip(self.position + self.action_space.clip(action))
        distance = moved.abs().sum(-1)
        done = distance < 0.01
        observation = ops.where(done[:, None], self.observation_space.sample(), moved)
        ops.assign(self.position, observation)
        return observation, -distance, done


env = Homing(8)
rollout = Rollout(env, ops.neg, num_steps=100)


@ms.jit
def arrivals() -> Tensor:
    return rollout(env.reset())[1]["done"].sum()


print("arrivals in 800 steps:", arrivals())
