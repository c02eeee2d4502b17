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
from benchmarks.contenders import GENERATORS, foreign, lean_factory, python_loop, sync_vector
from benchmarks.memory import peak_growth
from benchmarks.timing import CORES, SLOW_BATCH, Contender, Row, compare
from benchmarks.wrappers import PONGS, native_pong
from mindspore_envs import Actor, Environment, Rollout, Wrapper, jit, make, make_atari

STEPS = 128
LOG_STD = -0.5
WORKERS = {"backend": "process", "num_workers": CORES, "seed": 0}
Infer = Callable[[np.ndarray], np.ndarray]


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


def compiled(network: nn.Cell) -> Infer:
    graph = ms.jit(network.construct)
    return lambda observation: graph(Tensor.from_numpy(observation)).asnumpy()


def by_hand(vector: Any, infer: Infer) -> Contender:
    """NumPy draws the actions, which is faster than graph operators."""
    observation = vector.reset()[0]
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
            actions[at], log_probs[at] = draw(infer(observations[at]))
            observation, rewards[at], terminated, truncated, _ = vector.step(actions[at])
            np.logical_or(terminated, truncated, dones[at])
        return STEPS * size

    return run


def in_numpy(network: nn.Cell) -> Infer:
    """`mlp` written out again, which spares a loop by hand its call of a graph at each step."""
    weights = [weight.asnumpy().T.copy() for weight in network.trainable_params()]

    def infer(values: np.ndarray) -> np.ndarray:
        for weight, bias in zip(weights[:-2:2], weights[1::2], strict=False):
            values = values @ weight
            values += bias
            np.tanh(values, values)
        return values @ weights[-2] + weights[-1]

    return infer


def envpool_by_hand(pools: dict[str, Any], network: nn.Cell) -> dict[str, Contender]:
    """A row for each kind of policy, since most of a compiled one's time is the call."""
    policies = {"compiled": compiled(network), "NumPy": in_numpy(network)}
    return {
        f"EnvPool and a {kind} policy ({name})": by_hand(pool, infer)
        for kind, infer in policies.items()
        for name, pool in pools.items()
    }


def bare_processes(env_id: str, size: int) -> Contender:
    """A process for each core steps its share of the instances. They meet only at the end."""
    command = [sys.executable, "-m", "benchmarks.foreign.bare_peer", env_id, str(LOG_STD)]
    peers = [
        subprocess.Popen(
            [*command, *map(str, (first, size // CORES, STEPS))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            bufsize=0,
        )
        for first in range(0, size, size // CORES)
    ]

    def run() -> int:
        for peer in peers:
            peer.stdin.write(b"\n")
        return sum(int(peer.stdout.readline().split()[1]) for peer in peers)

    return run


def _usual_peers(build: Callable[[], Environment], vector: Any) -> dict[str, Contender]:
    env = build()
    network = mlp(env)
    return {
        "Gymnasium by hand (compiled policy)": by_hand(vector, compiled(network)),
        "Gymnasium by hand (NumPy policy)": by_hand(vector, in_numpy(network)),
        "ours, in the graph": ours(env, network, "graph"),
    }


def _python(env_id: str, size: int) -> list[Row]:
    build = functools.partial(make, env_id, size, **WORKERS)
    env, peers = build(), _usual_peers(build, sync_vector(lean_factory(env_id), size))
    return compare(f"Rollout, {size} {env_id[:-3]}, process", ours(env, mlp(env)), peers)


def _mujoco(env_id: str, with_usual_peers: bool = False) -> list[Row]:
    import envpool

    build = functools.partial(make, env_id, SLOW_BATCH, **WORKERS)
    env, pool = build(), envpool.make_gymnasium(env_id, num_envs=SLOW_BATCH)
    network = mlp(env)
    peers = envpool_by_hand({"default": pool}, network)
    peers["bare processes with no policy"] = bare_processes(env_id, SLOW_BATCH)
    if with_usual_peers:
        peers |= _usual_peers(build, sync_vector(lean_factory(env_id), SLOW_BATCH))
    return compare(f"Rollout, {SLOW_BATCH} {env_id[:-3]}, process", ours(env, network), peers)


def _compiled(size: int) -> list[Row]:
    build = functools.partial(make, "CartPole-v1", size, backend="compiled", seed=0)
    gymnax = {
        f"gymnax ({name})": foreign("gymnax", "rollout", "CartPole-v1", size, generator)
        for name, generator in GENERATORS.items()
    }
    work, env, lean = f"Rollout, {size:,} CartPole, compiled", build(), build()
    peers = gymnax | _usual_peers(build, gymnasium.make_vec("CartPole-v1", size))
    rows = compare(work, ours(env, mlp(env)), peers)
    # gymnax records no info, so this row compares equal work.
    return rows + compare(f"{work}, keeping no info", ours(lean, mlp(lean), keep=()), gymnax)


def halfcheetah() -> list[Row]:
    return _mujoco("HalfCheetah-v5", with_usual_peers=True)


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


class _Scaled(Wrapper):
    def reward(self, reward: Tensor) -> Tensor:
        return 0.1 * reward


class _Hooked(_Scaled):
    def observation(self, observation: Tensor) -> Tensor:
        return 0.5 * observation

    def action(self, action: Tensor) -> Tensor:
        return 1 - action


def with_hooks() -> list[Row]:
    def behind(wrapper: Callable[[Environment], Environment]) -> Contender:
        env = wrapper(make("CartPole-v1", 64, backend="compiled", seed=0))
        return ours(env, mlp(env))

    rows, peers = [], {"ours without it": behind(lambda env: env)}
    for name, wrapper in (("a reward hook", _Scaled), ("all three hooks", _Hooked)):
        rows += compare(f"Rollout, 64 CartPole, compiled, behind {name}", behind(wrapper), peers)
    return rows


def pong() -> list[Row]:
    native, env = native_pong(PONGS), make_atari("ALE/Pong-v5", PONGS, **WORKERS)
    network = AtariNetwork(env)
    peers = {
        "ALE's native vector by hand": by_hand(native, compiled(network)),
        "ALE's native vector with no policy": python_loop(native),
    }
    return compare(f"Rollout, {PONGS} Pong, process", ours(env, network), peers)


def gradient_beside_pong() -> list[Row]:
    env, size = make_atari("ALE/Pong-v5", PONGS, **WORKERS), 32
    network = AtariNetwork(env)
    # Long enough for the workers to outlast the gradients.
    rollout = Rollout(env, Actor(network, env.action_space, seed=0), 2 * STEPS, (), "host")
    observation = env.reset()
    frames = ops.tile(observation[:4], (size // 4, 1, 1, 1))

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
    work, ratios = "Gradient of Pong's network, beside its workers", np.divide(busy, quiet).tolist()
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
        two = WORKERS | {"num_workers": 2}
        here = make("HalfCheetah-v5", 16, **two)
        with make("HalfCheetah-v5", 16, **two | {"backend": "ray"}) as env:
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
    with_hooks,
    pong,
    gradient_beside_pong,
    on_ray,
    memory_as_tensors,
    memory_as_a_dict,
]
