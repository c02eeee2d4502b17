"""Collecting a trajectory"""

from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from benchmarks.contenders import lean_factory, sync_vector
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Environment, Rollout, make

STEPS = 128


class Policy(nn.Cell):
    def __init__(self, env: Environment) -> None:
        super().__init__()
        sizes = env.observation_space.size, env.action_space.num_values
        hidden = [nn.Dense(sizes[0], 64), nn.Tanh(), nn.Dense(64, 64), nn.Tanh()]
        self.layers = nn.SequentialCell([*hidden, nn.Dense(64, sizes[1])])
        self.is_discrete = env.action_space.is_discrete

    def construct(self, observation: Tensor) -> Tensor:
        output = self.layers(observation)
        return output.argmax(-1) if self.is_discrete else output


def _ours(env: Environment, policy: Policy) -> Contender:
    collect, observation = ms.jit(Rollout(env, policy, STEPS, keep=[]).construct), env.reset()

    def run() -> int:
        nonlocal observation
        observation, trajectory = collect(observation)
        trajectory["reward"].asnumpy()
        return STEPS * env.num_envs

    return run


def _by_hand(vector: Any, policy: Policy) -> Contender:
    act, observation = ms.jit(policy.construct), vector.reset(seed=0)[0]
    observations = np.empty((STEPS, *observation.shape), np.float32)
    actions = np.empty((STEPS, *vector.action_space.shape), vector.action_space.dtype)
    rewards, dones = (np.empty((STEPS, vector.num_envs), dtype) for dtype in (np.float32, bool))

    def run() -> int:
        nonlocal observation
        for time in range(STEPS):
            observations[time] = observation
            actions[time] = act(Tensor.from_numpy(observations[time])).asnumpy()
            observation, rewards[time], terminated, truncated, _ = vector.step(actions[time])
            np.logical_or(terminated, truncated, dones[time])
        return STEPS * vector.num_envs

    return run


def _compare(work: str, env: Environment, vectors: dict[str, Any]) -> list[Row]:
    ms.set_seed(0)
    policy = Policy(env)
    peers = {f"{name} by hand": _by_hand(vector, policy) for name, vector in vectors.items()}
    return compare(f"Rollout, {work}", _ours(env, policy), peers)


def _python(env_id: str, size: int) -> list[Row]:
    vectors = {"SyncVectorEnv": sync_vector(lean_factory(env_id), size)}
    env = make(env_id, size, backend="process", num_workers=2, seed=0)
    return _compare(f"{size} {env_id[:-3]}, process", env, vectors)


def _compiled(size: int) -> list[Row]:
    env = make("CartPole-v1", size, backend="compiled", seed=0)
    vectors = {"Gymnasium's NumPy vector": gymnasium.make_vec("CartPole-v1", size)}
    return _compare(f"{size:,} CartPole, compiled", env, vectors)


def cartpole() -> list[Row]:
    return _python("CartPole-v1", 64)


def halfcheetah() -> list[Row]:
    return _python("HalfCheetah-v5", 16)


def small_compiled() -> list[Row]:
    return _compiled(64)


def large_compiled() -> list[Row]:
    return _compiled(4096)


CASES = [cartpole, halfcheetah, small_compiled, large_compiled]
