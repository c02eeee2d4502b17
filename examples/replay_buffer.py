"""Epsilon-greedy collection into a replay buffer, all in one compiled call."""

import mindspore as ms
import numpy as np
from gymnasium.spaces import Box
from mindspore import Tensor, nn, ops

from mindspore_envs import HostOperator, Space, make

CAPACITY, NUM_ENVS, EPSILON = 4096, 8, 0.1

env = make("CartPole-v1", NUM_ENVS, seed=0)
q_network = nn.Dense(env.observation_space.size, env.action_space.num_values)
coin = Space(Box(0, 1, ()), (NUM_ENVS,))


def epsilon_greedy(observation: Tensor) -> Tensor:
    greedy = q_network(observation).argmax(-1).astype(ms.int32)
    return ops.select(coin.sample() < EPSILON, env.action_space.sample(), greedy)


class ReplayBuffer:
    """A ring of transitions on the host."""

    def __init__(self, spaces: list[Space]) -> None:
        self.columns = [np.zeros((CAPACITY, *part.feature_shape), part.np_dtype) for part in spaces]
        self.count = 0

    def add(self, *transitions: np.ndarray) -> None:
        rows = (self.count + np.arange(NUM_ENVS)) % CAPACITY
        for column, values in zip(self.columns, transitions, strict=True):
            column[rows] = values
        self.count += NUM_ENVS


spaces = [env.observation_space, env.action_space, env.reward_space]
spaces += [env.observation_space, env.done_space, env.done_space]
buffer = ReplayBuffer(spaces)
store = HostOperator(buffer.add, spaces, [])


@ms.jit
def collect(observation: Tensor, steps: Tensor) -> Tensor:
    while steps > 0:
        action = epsilon_greedy(observation)
        following, reward, done, info = env.step_with_info(action)
        # After `done`, `following` starts the next episode; `next_observation` is where we went.
        store(observation, action, reward, info["next_observation"], info["terminated"], done)
        observation, steps = following, steps - 1
    return observation


collect(env.reset(), Tensor(200)).asnumpy()  # Reading the result waits for the graph.
print(f"{buffer.count} transitions, {buffer.columns[-1].sum()} of them final")
