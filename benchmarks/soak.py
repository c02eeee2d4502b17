"""Kill workers in compiled rollouts and run for long, watching the rows, memory and open files."""

import argparse
import faulthandler
import functools
import logging
import math
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
import psutil
from mindspore import Tensor, nn

from benchmarks.ledger import DYING_STEPS, Audit, Ledger
from mindspore_envs import Actor, EnvFailure, Environment, Rollout, jit, make
from mindspore_envs.core.nests import Nest, map_leaves

HANG_SECONDS = 120
MOST_GROWTH = 2e6  # Bytes, in all processes together.
SAMPLES = 100
# Memory rises once, by 2 MB, within a process's first 2,000 rollouts on workers.
WARM_UP_CALLS = 2500
LEDGERS, WORKERS, LEDGER_STEPS = 8, 2, 16
# Under either inference, and through `send` and `recv`.
WAYS = ("graph", "host", "sent")


def repeat(action: Callable[[], None], times: int) -> str:
    """Fails on a hang, or if the last tenth of the run holds more than the second tenth did."""
    me, samples = psutil.Process(), []
    for turn in range(times):
        # A hang ends the process, with the stack of every thread.
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        action()
        if turn % max(1, times // SAMPLES) == 0:
            family = [me, *me.children(recursive=True)]
            memory = sum(process.memory_info().rss for process in family)
            samples.append((memory, sum(process.num_fds() for process in family), len(family)))
    tenth = max(1, len(samples) // 10)
    early, late = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[: 2 * tenth][-tenth:], samples[-tenth:])
    )
    report = (
        f"Memory went from {early[0] / 1e6:.1f} to {late[0] / 1e6:.1f} MB, open files from "
        f"{early[1]:.0f} to {late[1]:.0f}, and processes from {early[2]:.0f} to {late[2]:.0f}."
    )
    if late[0] - early[0] > MOST_GROWTH or late[1] > early[1] or late[2] > early[2]:
        raise SystemExit(f"Something leaks. {report}")
    return report


def rollout_for(env: Environment, num_steps: int, way: str, keep: Any = None) -> Rollout:
    space = env.action_space
    # Small weights leave every action likely, though a ledger's numbers grow.
    weight = np.random.default_rng(0).normal(
        0, 1e-4, (space.num_values, env.observation_space.size)
    )
    network = nn.Dense(*weight.T.shape, Tensor(weight, ms.float32), has_bias=False)
    inference = "graph" if way == "graph" else "host"
    return Rollout(env, Actor(network, space, seed=0), num_steps, keep, inference)


def compiled(rollout: Rollout, way: str) -> Callable[[Tensor], Nest]:
    def send_and_receive(observation: Tensor) -> Nest:
        rollout.send(observation)
        return rollout.recv()

    return jit(send_and_receive if way == "sent" else rollout)


class Ledgers:
    """Ledgers on workers, and an audit of all that their rollouts give."""

    def __init__(self, way: str, max_restarts: int) -> None:
        factories = [functools.partial(Ledger, index) for index in range(LEDGERS)]
        self.env = make(
            factories, backend="process", num_workers=WORKERS, max_restarts=max_restarts
        )
        self.rollout = rollout_for(self.env, LEDGER_STEPS, way)
        self._collect = compiled(self.rollout, way)
        self._rng = np.random.default_rng(0)

    def start(self, episodes: list[int]) -> None:
        self._observation = self.env.reset()
        self.audit = Audit(episodes)

    def doom(self) -> range:
        """Have a worker end in the next rollout. Returns its instances."""
        index = int(self._rng.integers(LEDGERS))
        steps = int(self._rng.integers(LEDGER_STEPS - DYING_STEPS))
        self.env.call("doom", index, steps, 10 ** self._rng.uniform(-6, -3))
        share = LEDGERS // WORKERS
        return range(index - index % share, index - index % share + share)

    def collect(self, lost: range = range(0)) -> None:
        self._observation, trajectory = self._collect(self._observation)
        trajectory = map_leaves(Tensor.asnumpy, trajectory)
        self.audit.check(trajectory, self._observation.asnumpy(), lost)
        # A new worker must have been given the policy's weights.
        logits = trajectory["observation"] @ self.rollout.policy.network.weight.asnumpy().T
        log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
        right = np.take_along_axis(log_probs, trajectory["action"][..., None], -1)[..., 0]
        if not np.allclose(trajectory["extras"]["log_prob"], right, rtol=0, atol=1e-4):
            raise SystemExit("A log_prob is not that of its row's observation and action.")


def kills(way: str, count: int) -> str:
    logging.getLogger("mindspore_envs").setLevel(logging.ERROR)
    ledgers = Ledgers(way, max_restarts=count)

    def kill() -> None:
        ledgers.collect(lost=ledgers.doom())
        ledgers.collect()

    with ledgers.env:
        ledgers.start([0] * LEDGERS)
        report = repeat(kill, count)
    return f"{count:,} kills, and {ledgers.audit.rows:,} rows, all right. {report}"


def failures(way: str, count: int) -> str:
    """With no restarts, a kill is an error, after which the caller resets."""
    ledgers = Ledgers(way, max_restarts=0)
    with ledgers.env:
        ledgers.start([0] * LEDGERS)
        for _ in range(count):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            lost = ledgers.doom()
            try:
                ledgers.collect()
            except EnvFailure as failure:
                if failure.env_id not in lost:
                    raise SystemExit(f"{lost} were lost, and the error is: {failure}") from None
            else:
                raise SystemExit("A dead worker went unnoticed.")
            ledgers.env.reset()
            # How far the other worker got before the error is not fixed.
            ledgers.start([episode + 1 for episode in ledgers.env.get_attr("episode")])
            ledgers.collect()
    return f"{count:,} kills, each an error, and each followed by a right rollout."


def steps(env_id: str, backend: str, num_envs: int, way: str, count: int) -> str:
    num_steps = 32
    with make(env_id, num_envs, backend=backend, num_workers=WORKERS, seed=0) as env:
        collect, observation = compiled(rollout_for(env, num_steps, way, ()), way), env.reset()
        # CartPole pays 1 a step, and MuJoCo's pendulum does unless it has just fallen.
        paid, unpaid_endings = 0, env_id != "CartPole-v1"

        def advance() -> None:
            nonlocal observation, paid
            observation, trajectory = collect(observation)
            paid += int(trajectory["reward"].asnumpy().sum())
            paid += unpaid_endings * int(trajectory["done"].asnumpy().sum())

        calls = math.ceil(count / (num_envs * num_steps))
        report = repeat(advance, calls)
    if paid != calls * num_envs * num_steps:
        raise SystemExit(f"{calls * num_envs * num_steps:,} steps paid {paid:,}.")
    return f"{paid:,} steps in {calls:,} rollouts. {report}"


PARTS: dict[str, tuple[Callable[[str, int], str], int]] = {
    "kills": (kills, 1000),
    "failures": (failures, 10),
    "compiled": (functools.partial(steps, "CartPole-v1", "compiled", 4096), 10**9),
    "mujoco": (functools.partial(steps, "InvertedPendulum-v5", "compiled", 64), 2 * 10**6),
    "workers": (functools.partial(steps, "CartPole-v1", "process", 128), 10**7),
}


def warm_up() -> None:
    with make("CartPole-v1", WORKERS, backend="process", num_workers=WORKERS) as env:
        collect, observation = compiled(rollout_for(env, 2, "host", ()), "host"), env.reset()
        for _ in range(WARM_UP_CALLS):
            observation = collect(observation)[0]


def run(name: str, scale: float) -> None:
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    kind, way = name.split(".")
    if way != "graph":
        warm_up()
    part, count = PARTS[kind]
    print(f"{name}: {part(way, max(1, round(count * scale)))}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("words", nargs="*", help="such as kills, or kills.host")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every count")
    args = parser.parse_args()
    names = [f"{kind}.{way}" for kind in PARTS for way in WAYS]
    chosen = [name for name in names if name.startswith(tuple(args.words or [""]))]
    if not chosen:
        parser.error(f"Choose from {names}.")
    has_failed = False
    for name in chosen:
        # A fresh process, so that no part's memory is another's, and a hang ends only its own.
        process = multiprocessing.get_context("spawn").Process(target=run, args=(name, args.scale))
        process.start()
        process.join()
        if process.exitcode:
            has_failed = True
            print(f"{name}: FAILED.", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
