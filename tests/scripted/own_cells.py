"""One small simulator, as a Gymnasium class and as `Environment` cells in each way of writing."""

import gymnasium
import mindspore as ms
import numpy as np
from gymnasium.spaces import Box, Discrete
from mindspore import Tensor, nn, ops

from mindspore_envs import Environment, HostOperator, Space, jit

SEEN, REWARD, DONE = Box(-99, 99, (2,)), Box(-99, 99, ()), Box(0, 1, (), bool)
LAST_STEP = 4


class Walk:
    """It starts at a place that its seed gives, and ends at a multiple of 5 or after 4 steps."""

    def __init__(self, stride=1):
        self.stride, self.start, self.is_closed = stride, 0, False

    def reset(self):
        self.start += 1
        self.place, self.time = self.start % 5, 0
        return self.seen()

    def step(self, action):
        self.place, self.time = self.place + self.stride * int(action), self.time + 1
        return self.seen(), 0.5 * self.place, self.place % 5 == 0 or self.time == LAST_STEP

    def seen(self):
        return np.array([self.place, self.time], np.float32)


class GymnasiumWalk(gymnasium.Env):
    observation_space, action_space = SEEN, Discrete(3)

    def __init__(self, stride=1):
        self.walk = Walk(stride)

    def reset(self, *, seed=None, options=None):
        self.walk.start = self.walk.start if seed is None else seed
        return self.walk.reset(), {}

    def step(self, action):
        return *self.walk.step(action), False, {}


class _OfWalk(Environment):
    def __init__(self, stride=1):
        super().__init__()
        self.walk = Walk(stride)
        self.observation_space, self.action_space = Space(SEEN), Space(Discrete(3))
        self.reward_space, self.done_space = Space(REWARD), Space(DONE)

    def seed(self, seed=None):
        self.walk.start = seed

    def close(self):
        self.walk.is_closed = True


class HostWalk(_OfWalk):
    def __init__(self, stride=1):
        super().__init__(stride)
        results = [self.observation_space, self.reward_space, self.done_space]
        self.start = HostOperator(self.walk.reset, [], self.observation_space)
        self.move = HostOperator(self.walk.step, self.action_space, results)

    def reset(self):
        return self.start()

    def step(self, action):
        return self.move(action)


class RawWalk(_OfWalk):
    def __init__(self, stride=1, takes=ms.int32, gives=ms.float32, shape=(2,)):
        super().__init__(stride)
        self.start = ops.PyFunc(self.walk.reset, [], [], [ms.float32], [(2,)])
        self.move = ops.PyFunc(
            self.walk.step, [takes], [()], [gives, ms.float32, ms.bool_], [shape, (), ()]
        )

    def reset(self):
        return self.start()[0]

    def step(self, action):
        observation, reward, done = self.move(action)
        return observation, reward, done


class _Double(nn.Cell):
    def construct(self, x):
        return 2 * x


@jit
def _halved(x):
    return x / 2


class MixedWalk(RawWalk):
    """Operators on tensors round a PyFunc, with a Cell and compiled functions among them."""

    def __init__(self, stride=1):
        super().__init__(stride, takes=ms.int64)
        self.double = _Double()

    @ms.jit
    def step(self, action):
        observation, reward, done = self.move(action.astype(ms.int64))
        return observation, _halved(self.double(reward)), done


class TensorWalk(Environment):
    def __init__(self, stride=1):
        super().__init__()
        self.observation_space, self.action_space, self.stride = SEEN, Discrete(3), stride
        self.start = ms.Parameter(Tensor(0.0), "start", requires_grad=False)
        self.seen = ms.Parameter(Tensor([0.0, 0.0]), "seen", requires_grad=False)

    def seed(self, seed=None):
        ops.assign(self.start, Tensor(float(seed)))

    def reset(self):
        ops.assign(self.start, self.start + 1)
        ops.assign(self.seen, ops.stack([self.start % 5, Tensor(0.0)]))
        return self.seen

    def step(self, action):
        place, time = self.seen[0] + self.stride * action.astype(ms.float32), self.seen[1] + 1
        ops.assign(self.seen, ops.stack([place, time]))
        return self.seen, 0.5 * place, ops.logical_or(place % 5 == 0, time == LAST_STEP)


class SelfResettingWalk(TensorWalk):
    """It says how its episodes end, and starts the next one itself."""

    autoreset = True

    def step_with_info(self, action):
        seen, reward, done = TensorWalk.step(self, action)
        final, terminated = seen + 0, seen[0] % 5 == 0
        info = {"terminated": terminated, "truncated": ops.logical_and(done, ~terminated)}
        info = info | {"next_observation": final, "place": final[0]}
        return self.reset() if done else seen, reward, done, info
