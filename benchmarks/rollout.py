"""Collecting a trajectory"""

import functools
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from benchmarks import timing
from benchmarks.contenders import foreign, lean_factory, python_loop, sync_vector
from benchmarks.memory import peak_growth
from benchmarks.timing import Contender, Row, compare
from benchmarks.wrappers import native_pong
from mindspore_envs import Actor, Environment, Rollout, jit, make, make_atari

STEPS = 128
LOG_STD = -0.5
WORKERS = {"backend": "process", "num_workers": 2, "seed": 0}


def mlp(env: Environment) -> nn.Cell:
    ms.set_seed(0)
    hidden = [nn.Dense(env.observation_space.size, 64), nn.Tanh(), nn.Dense(64, 64), nn.Tanh()]
    return nn.SequentialCell([*hidden, nn.Dense(64, env.action_space.num_values)])


class AtariNetwork(nn.Cell):
    def __init__(self, env: Environment) -> None:
        super().__init__()
        ms.set_seed(0)
        layers = []
        for shape in [(4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]:
            layers += [nn.Conv2d(*shape, pad_mode="valid", has_bias=True), nn.ReLU()]
        last = [nn.Dense(3136, 512), nn.ReLU(), nn.Dense(512, env.action_space.num_values)]
        self.layers = nn.SequentialCell([*layers, nn.Flatten(), *last])

    def construct(self, frames: Tensor) -> Tensor:
        return self.layers(frames.astype(ms.float32) / 255)


def ours(
    env: Environment,
    network: nn.Cell,
    inference: str = "host",
    num_steps: int = STEPS,
    keep: tuple[str, ...] | None = None,
) -> Contender:
    rollout = Rollout(env, Actor(network, env.action_space, seed=0), num_steps, keep, inference)
    collect, observation = jit(rollout), env.reset()

    def run() -> int:
        nonlocal observation
        observation, trajectory = collect(observation)
        trajectory["reward"].asnumpy()
        return num_steps * env.num_envs

    return run


def by_hand(vector: Any, network: nn.Cell) -> Contender:
    """The network is compiled. NumPy draws the actions, which is faster than graph operators."""
    infer, observation = ms.jit(network.construct), vector.reset()[0]
    space, rng, size = vector.single_action_space, np.random.default_rng(0), len(observation)
    seen_dtype = np.uint8 if observation.dtype == np.uint8 else np.float32
    observations = np.empty((STEPS, *observation.shape), seen_dtype)
    actions = np.empty((STEPS, size, *space.shape), space.dtype)
    rewards, log_probs = np.empty((2, STEPS, size), np.float32)
    dones, rows = np.empty((STEPS, size), bool), np.arange(size)

    def categorical(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = logits.T.copy()
        chances = np.exp(logits - logits.max(0))
        chances /= chances.sum(0)
        action = (chances.cumsum(0)[:-1] < rng.random(size, np.float32)).sum(0)
        return action, np.log(chances[action, rows])

    def gaussian(mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.standard_normal(mean.shape, np.float32)
        log_prob = (-0.5 * noise * noise - (LOG_STD + 0.5 * math.log(math.tau))).sum(1)
        return space.high * (mean + math.exp(LOG_STD) * noise).clip(-1, 1), log_prob

    draw = gaussian if space.shape else categorical

    def run() -> int:
        nonlocal observation
        for at in range(STEPS):
            observations[at] = observation
            output = infer(Tensor.from_numpy(observations[at])).asnumpy()
            actions[at], log_probs[at] = draw(output)
            observation, rewards[at], terminated, truncated, _ = vector.step(actions[at])
            np.logical_or(terminated, truncated, dones[at])
        return STEPS * size

    return run


def bare_processes(env_id: str, size: int) -> Contender:
    """Two processes step half of the instances each, and meet only at the end of a rollout."""
    command = [sys.executable, "-m", "benchmarks.foreign.bare_peer", env_id, str(LOG_STD)]
    peers = [
        subprocess.Popen(
            [*command, *map(str, (first, size // 2, STEPS))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            bufsize=0,
        )
        for first in (0, size // 2)
    ]

    def run() -> int:
        for peer in peers:
            peer.stdin.write(b"\n")
        return sum(int(peer.stdout.readline().split()[1]) for peer in peers)

    return run


def _compare(work: str, build: Any, vectors: dict[str, Any], **others: Contender) -> list[Row]:
    env = build()
    network = mlp(env)
    peers = {f"{name} by hand": by_hand(vector, network) for name, vector in vectors.items()}
    peers |= others | {"ours, in the graph": ours(build(), network, "graph")}
    return compare(f"Rollout, {work}", ours(env, network), peers)


def _python(env_id: str, size: int, others: Any = (), **vectors: Any) -> list[Row]:
    vectors["SyncVectorEnv"] = sync_vector(lean_factory(env_id), size)
    build = functools.partial(make, env_id, size, **WORKERS)
    return _compare(f"{size} {env_id[:-3]}, process", build, vectors, **dict(others))


def _mujoco(env_id: str) -> list[Row]:
    import envpool

    bare = {"two bare processes with no policy": bare_processes(env_id, 16)}
    return _python(env_id, 16, bare, EnvPool=envpool.make_gymnasium(env_id, num_envs=16))


def _compiled(size: int) -> list[Row]:
    build = functools.partial(make, "CartPole-v1", size, backend="compiled", seed=0)
    vectors = {"Gymnasium's NumPy vector": gymnasium.make_vec("CartPole-v1", size)}
    gymnax = {
        name: foreign("gymnax", "rollout", "CartPole-v1", size, generator)
        for name, generator in [("gymnax", "threefry2x32"), ("gymnax rbg", "unsafe_rbg")]
    }
    work, env = f"{size:,} CartPole, compiled", build()
    # gymnax records no info, so these rows compare equal work.
    lean = compare(f"Rollout, {work}, keeping no info", ours(env, mlp(env), keep=()), gymnax)
    return _compare(work, build, vectors, **gymnax) + lean


def halfcheetah() -> list[Row]:
    return _mujoco("HalfCheetah-v5")


def ant() -> list[Row]:
    return _mujoco("Ant-v5")


def humanoid() -> list[Row]:
    return _mujoco("Humanoid-v5")


def cartpole() -> list[Row]:
    return _python("CartPole-v1", 64)


def few_cartpoles() -> list[Row]:
    return _python("CartPole-v1", 8)


def small_compiled() -> list[Row]:
    return _compiled(64)


def large_compiled() -> list[Row]:
    return _compiled(4096)


def pong() -> list[Row]:
    native, env = native_pong(8), make_atari("ALE/Pong-v5", 8, **WORKERS)
    network = AtariNetwork(env)
    peers = {
        "ALE's native vector by hand": by_hand(native, network),
        "ALE's native vector with no policy": python_loop(native),
    }
    return compare("Rollout, 8 Pong, process", ours(env, network), peers)


def gradient_beside_pong() -> list[Row]:
    env, size = make_atari("ALE/Pong-v5", 8, **WORKERS), 32
    network = AtariNetwork(env)
    # Long enough for the workers to outlast the gradients.
    rollout = Rollout(env, Actor(network, env.action_space, seed=0), 2 * STEPS, (), "host")
    observation = env.reset()
    frames = ops.tile(observation, (size // 8, 1, 1, 1))

    def loss(frames: Tensor) -> Tensor:
        return network(frames).square().mean()

    gradients = jit(ms.grad(loss, None, network.trainable_params()))

    def rate() -> float:
        started = time.perf_counter()
        for _ in range(4):
            gradients(frames)[0].asnumpy()
        return 4 * size / (time.perf_counter() - started)

    rate()
    busy, quiet = [], []
    for _ in range(timing.ROUNDS):
        quiet.append(rate())
        rollout.send(observation)
        busy.append(rate())
        observation, _ = rollout.recv()
    work, ratios = "Gradient of Pong's network, beside two workers", np.divide(busy, quiet).tolist()
    return [Row(work, "the same alone", np.median(busy), np.median(quiet), ratios, "samples/s")]


def _pong_memory(form: str, returned: Callable[[dict[str, Any]], Any]) -> list[Row]:
    num_steps, env = 512, make_atari("ALE/Pong-v5", 8, **WORKERS)
    network = AtariNetwork(env)
    ours(env, network, num_steps=2)()  # What any length costs: ONNX Runtime, and the compiler.
    rollout = Rollout(env, Actor(network, env.action_space, seed=0), num_steps, inference="host")

    @jit
    def collect(observation: Tensor) -> tuple[Tensor, Any]:
        observation, trajectory = rollout(observation)
        return observation, returned(trajectory)

    # The observations, and the next ones.
    size = 2 * num_steps * math.prod(env.observation_space.shape) / 2**20
    growth = peak_growth(lambda: collect(env.reset())[0].asnumpy())
    work = f"Peak memory of a rollout of 8 Pong, returned as {form}"
    return [Row(work, "the trajectory", growth, size, [growth / size], "MiB")]


def memory_as_tensors() -> list[Row]:
    def tensors(steps: dict[str, Any]) -> tuple[Tensor, ...]:
        seen, following = steps["observation"], steps["info"]["next_observation"]
        return seen, following, steps["action"], steps["reward"], steps["done"]

    return _pong_memory("tensors", tensors)


def memory_as_a_dict() -> list[Row]:
    def whole(steps: dict[str, Any]) -> dict[str, Any]:
        return steps

    return _pong_memory("a dict", whole)


def on_ray() -> list[Row]:
    from tests.backends import local_ray

    with tempfile.TemporaryDirectory() as home, local_ray(Path(home)):
        here = make("HalfCheetah-v5", 16, **WORKERS)
        with make("HalfCheetah-v5", 16, **WORKERS | {"backend": "ray"}) as env:
            peers = {"ours, process": ours(here, mlp(here))}
            return compare("Rollout, 16 HalfCheetah, two Ray nodes", ours(env, mlp(env)), peers)


CASES = [
    halfcheetah,
    ant,
    humanoid,
    cartpole,
    few_cartpoles,
    small_compiled,
    large_compiled,
    pong,
    gradient_beside_pong,
    on_ray,
    memory_as_tensors,
    memory_as_a_dict,
]
