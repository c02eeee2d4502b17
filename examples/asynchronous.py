"""Instances of uneven speed: `step` waits for the slowest, `recv` takes the first to finish."""

import time

import gymnasium
import mindspore as ms
from mindspore import Tensor, ops

from mindspore_envs import make

NUM_ENVS, WAIT_NUM, TURNS = 6, 3, 100


class Stalling(gymnasium.Wrapper):
    """One step in ten takes 30 ms, as when a simulator loads a level."""

    def step(self, action: int) -> tuple:
        time.sleep(0.03 if self.np_random.random() < 0.1 else 0.001)
        return self.env.step(action)


env = make(
    "CartPole-v1",
    NUM_ENVS,
    backend="process",
    wrappers=[Stalling],
    num_workers=NUM_ENVS,
    wait_num=WAIT_NUM,
    seed=0,
)


def policy(observation: Tensor) -> Tensor:
    return (observation[:, 2] > 0).astype(ms.int32)


@ms.jit
def synchronous(turns: Tensor) -> Tensor:
    observation, steps = env.reset(), ops.zeros(NUM_ENVS, ms.int32)
    while turns > 0:
        observation = env.step(policy(observation))[0]
        steps, turns = steps + 1, turns - 1
    return steps


@ms.jit
def asynchronous(turns: Tensor) -> Tensor:
    env.send(policy(env.reset()))
    steps = ops.zeros(NUM_ENVS, ms.int32)
    while turns > 0:
        result = env.recv()
        observation, ids = result[0], result[3]["env_id"]
        env.send(policy(observation), ids)
        steps, turns = steps + ops.one_hot(ids, NUM_ENVS).sum(0).astype(ms.int32), turns - 1
    return steps


with env:
    for name, loop in [("step", synchronous), ("send and recv", asynchronous)]:
        loop(Tensor(1)).asnumpy()  # Compiles it.
        started = time.perf_counter()
        steps = loop(Tensor(TURNS)).asnumpy()
        rate = steps.sum() / (time.perf_counter() - started)
        print(f"{name}: {steps.sum()} steps, {steps} by instance, {rate:.0f} a second")
