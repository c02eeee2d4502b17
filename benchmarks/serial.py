"""The serial backend"""

import functools
import gc
import time
from collections.abc import Callable, Iterator

import gymnasium
import mindspore as ms
import numpy as np
import psutil
from gymnasium.envs.classic_control import CartPoleEnv
from mindspore import Tensor, nn, ops

from benchmarks.contenders import compiled_loop, lean_factory, python_loop, sync_vector
from benchmarks.timing import Contender, Row, compare
from mindspore_envs import Environment, HostOperator, Rollout, make


def batch() -> list[Row]:
    peers = {"SyncVectorEnv": python_loop(sync_vector(lean_factory("CartPole-v1"), 64))}
    return compare("64 CartPole, serial", compiled_loop(make("CartPole-v1", 64, seed=0)), peers)


def eager_step() -> Iterator[Row]:
    env, bare = make("CartPole-v1", seed=0, autoreset=True), gymnasium.make("CartPole-v1")
    tensors = [Tensor(action, ms.int32) for action in (0, 1)] * 100
    env.reset()
    bare.reset(seed=0)

    def ours(step: Callable[[Tensor], object]) -> int:
        for action in tensors:
            step(action)
        return 200

    def theirs() -> int:
        for action in (0, 1) * 100:
            _, _, terminated, truncated, _ = bare.step(action)
            if terminated or truncated:
                bare.reset()
        return 200

    for work, step in [("eager", env.step), ("eager, with info", env.step_with_info)]:
        peers = {"a bare Gymnasium step": theirs}
        yield from compare(f"One CartPole, {work}", functools.partial(ours, step), peers)


class _Pole:
    """Gymnasium's CartPole as a plain simulator, which the next two classes each wrap."""

    def __init__(self) -> None:
        self.game = CartPoleEnv()

    def reset(self) -> np.ndarray:
        return self.game.reset()[0]

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        return self.game.step(int(action))[:3]


class _PoleInGymnasium(gymnasium.Env):
    def __init__(self) -> None:
        self.pole = _Pole()
        self.observation_space = self.pole.game.observation_space
        self.action_space = self.pole.game.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.pole.reset(), {}

    def step(self, action: np.ndarray) -> tuple:
        return *self.pole.step(action), False, {}


class _PoleInCell(Environment):
    def __init__(self, operator: str = "HostOperator") -> None:
        super().__init__()
        pole = _Pole()
        seen, action = pole.game.observation_space, pole.game.action_space
        self.observation_space, self.action_space = seen, action
        self.start = HostOperator(pole.reset, [], seen)
        self.move = HostOperator(pole.step, action, [seen, self.reward_space, self.done_space])
        if operator == "PyFunc":
            dtypes = [ms.float32, ms.float32, ms.bool_]
            self.move = ops.PyFunc(pole.step, [ms.int32], [()], dtypes, [(4,), (), ()])

    def reset(self) -> Tensor:
        return self.start()

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.move(action)


class _PoleWithTensors(_PoleInCell):
    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        observation, reward, done = self.move(action)
        return observation, reward * 0.1, done


def own_cells() -> Iterator[Row]:
    def eager_loop(env: Environment) -> Contender:
        actions = [env.action_space.sample() for _ in range(16)]
        env.reset()
        return lambda: len([env.step(action) for action in actions]) * env.num_envs

    for written, source, backend in [
        ("HostOperator", _PoleInCell, "serial"),
        ("PyFunc", functools.partial(_PoleInCell, "PyFunc"), "serial"),
        ("tensor operators", _PoleWithTensors, "serial"),
        ("tensor operators, process", _PoleWithTensors, "process"),
    ]:
        loops = [("in a graph", compiled_loop), ("eager", eager_loop)]
        for mode, loop in loops[: 2 if written == "HostOperator" else 1]:
            ours, theirs = (make(each, 8, backend=backend) for each in (source, _PoleInGymnasium))
            peers = {"the same as a Gymnasium class": loop(theirs)}
            yield from compare(f"8 `Environment` cells, {written}, {mode}", loop(ours), peers)


def compile_time() -> list[Row]:
    layer = nn.Dense(4, 2)

    def policy(observation: Tensor) -> Tensor:
        return layer(observation).argmax(-1)

    def milliseconds(num_steps: int) -> float:
        env = make("CartPole-v1", 8)
        rollout, observation = Rollout(env, policy, num_steps), env.reset()
        started = time.perf_counter()
        rollout.compile(observation)
        return 1000 * (time.perf_counter() - started)

    ms.set_context(mode=ms.GRAPH_MODE)
    pairs = [(milliseconds(2048), milliseconds(32)) for _ in range(4)][1:]
    ratios = [long / short for long, short in pairs]
    return [Row("Compiling a Rollout of 2,048 steps", "one of 32", *pairs[-1], ratios, "ms")]


def memory() -> Iterator[Row]:
    def resident() -> float:
        gc.collect()
        return psutil.Process().memory_info().rss / 2**20

    def build_and_close() -> None:
        with make("CartPole-v1", 16) as env:
            env.reset()
            env.step(env.action_space.sample())

    run = compiled_loop(make("CartPole-v1", 1), turns=125)
    for work, job, count in [
        ("Memory after a million compiled steps", run, 1000),
        ("Memory after building and closing 200 batches", build_and_close, 200),
    ]:
        for _ in range(20):
            job()
        before = resident()
        for _ in range(count):
            job()
        after = resident()
        yield Row(work, "before", after, before, [after / before], "MiB")


CASES = [batch, eager_step, own_cells, compile_time, memory]
