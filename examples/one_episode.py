"""One whole episode in a compiled `while` loop."""

import mindspore as ms
from mindspore import Tensor

from mindspore_envs import make

env = make("CartPole-v1", seed=0)


def play() -> Tensor:
    observation = env.reset()
    total, done = Tensor(0.0), Tensor(False)
    while not done:
        lean = observation[2] + 0.5 * observation[3]
        observation, reward, done = env.step((lean > 0).astype(ms.int32))
        total = total + reward  # `+=` would change the constant above for the next call.
    return total


print("compiled:", ms.jit(play)())
env.seed(0)
print("eager:   ", play())
