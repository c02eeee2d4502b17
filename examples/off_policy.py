"""What DQN and SAC share: their networks, their flags, and the loop round the compiled step."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn, ops
from ppo import DEVICES, in_mode, prepare, report, save, with_progress
from runs import Run, add_arguments, folder_for

from mindspore_envs import Environment, make


class Network(nn.Cell):
    def __init__(self, name: str, features: Callable[[Any], Tensor], *widths: int) -> None:
        super().__init__(auto_prefix=False)
        inputs, hidden, outputs = widths
        layers = [nn.Dense(inputs, hidden), nn.ReLU(), nn.Dense(hidden, hidden), nn.ReLU()]
        self.layers = nn.SequentialCell([*layers, nn.Dense(hidden, outputs)])
        self.layers.update_parameters_name(f"{name}.")
        self.features = features

    def construct(self, x: Any) -> Tensor:
        return self.layers(self.features(x))


def follow(targets: Any, sources: Any, rate: float) -> None:
    """Move a target network's weights part of the way to those of the one that learns."""
    for index in range(len(targets)):
        ops.assign(targets[index], targets[index] + rate * (sources[index] - targets[index]))


def parse(description: str | None, **defaults: Any) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--env", help="a Gymnasium id, or module:Id")
    add("--mode", choices=["graph", "pynative"], default="graph", help="compiled, or eager")
    add("--device", choices=DEVICES, help="for the networks; by default MindSpore's choice")
    add("--backend", help="where the instances run; serial for a Python environment")
    add("--seed", type=int, default=0, help="for the environments, the weights and the sampling")
    add("--steps", type=int, help="environment steps to train for")
    add("--num-envs", type=int, help="instances in the batch; each steps once for each update")
    add("--capacity", type=int, default=200_000, help="transitions in the replay buffer")
    add("--batch-size", type=int, default=128, help="transitions in an update")
    add("--learning-rate", type=float, help="for every network")
    add("--gamma", type=float, default=0.99, help="the discount")
    add("--episodes", type=int, default=100, help="episodes in the final evaluation")
    add("--out", type=Path, default=Path("runs"), help="the folder for checkpoints and curves")
    add_arguments(parser)
    parser.set_defaults(**defaults)
    args = parser.parse_args()
    args.rounds = math.ceil(args.steps / args.num_envs)
    return args


def train_and_report(algorithm: Callable[..., nn.Cell], args: argparse.Namespace) -> None:
    """The algorithm's cell has an `actor`, a `buffer`, and a `step` that does a whole round."""
    prepare(args)

    def build() -> Environment:
        return make(args.env, args.num_envs, backend=args.backend, seed=args.seed, resumable=True)

    name = algorithm.__name__
    folder = folder_for(args) / name.lower()
    with build() as env:
        learner = algorithm(env, args)
        run = Run(folder / "run.npz", args, args.rounds, learner, env, buffer=learner.buffer)
        step = in_mode(learner.step, args)
        for number in with_progress(run, args.num_envs):
            progress = Tensor(number / args.rounds, ms.float32)
            run.observation, returns, over = step(ms.mutable(run.observation), progress)
            if (ended := returns.asnumpy()[over.asnumpy()]).size:
                run.curve.append(((number + 1) * args.num_envs, float(ended.mean())))
        learner.buffer.size()  # Like any call from Python, it waits for the last update.
        save(learner, run.curve, f"{name} on {args.env}", folder)
    report(build(), in_mode(learner.actor.greedy, args), args, "Mean return")
