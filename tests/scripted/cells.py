"""A scripted environment in MindSpore operators."""

import mindspore as ms
import numpy as np
from gymnasium import spaces
from mindspore import ops

from mindspore_envs import Environment, Space


def count_up(observation):
    """A policy for counters: the action is the number of steps so far."""
    return observation[..., 0].astype(ms.int32)


def always(action):
    def policy(observation):
        return action

    return policy


class OpsCounter(Environment):
    """Observes the sum of its actions and pays the action. The episode ends when it reaches 3."""

    autoreset = True

    def __init__(self, num_envs):
        super().__init__()
        self.observation_space = Space(spaces.Box(0, np.inf, (1,)), (num_envs,))
        self.action_space = Space(spaces.Discrete(4), (num_envs,))
        self.total = ms.Parameter(ops.zeros((num_envs, 1)), "total", requires_grad=False)

    def reset(self):
        start = ops.zeros(self.observation_space.shape)
        ops.assign(self.total, start)
        return start

    def step(self, action):
        reward = action.astype(ms.float32)
        total = self.total + reward.reshape(-1, 1)
        observation = total * (total < 3)
        ops.assign(self.total, observation)
        return observation, reward, total[:, 0] >= 3
