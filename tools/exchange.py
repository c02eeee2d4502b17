"""Write a run's checkpoint and states, or open those that other versions wrote and go on.

python tools/exchange.py write|open folder ...
"""

import sys
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn

from mindspore_envs import (
    Actor,
    FrameStackEnv,
    ObsNormEnv,
    ReplayBuffer,
    RewardNormEnv,
    Rollout,
    make,
)

SOURCES = {
    "python": {"source": "CartPole-v1", "resumable": True},
    "continuous": {"source": "Pendulum-v1", "resumable": True},
    "compiled": {"source": "CartPole-v1", "backend": "compiled"},
}


class Run:
    """It holds one of each thing that can be stored."""

    def __init__(self, kind: str, seed: int) -> None:
        env = make(**SOURCES[kind], num_envs=2, seed=seed)
        self.env = RewardNormEnv(ObsNormEnv(FrameStackEnv(env, 2), warmup=0))
        actions = self.env.action_space
        ms.set_seed(seed)
        layers = nn.Flatten(), nn.Dense(self.env.observation_space.size, actions.num_values)
        self.rollout = Rollout(self.env, Actor(nn.SequentialCell(*layers), actions, seed=seed), 30)
        self.buffer = ReplayBuffer(self.env, 100, n_step=2, prioritized=True, seed=seed)
        self.owners = {"env": self.env, "buffer": self.buffer, "actions": actions}

    def go_on(self, observation: Any) -> tuple[Any, dict[str, Any]]:
        observation, trajectory = self.rollout(observation)
        self.buffer.add(trajectory)
        results = {key: trajectory[key] for key in ("observation", "action", "reward", "done")}
        results |= {f"batch.{key}": value for key, value in self.buffer.sample(16).items()}
        results["drawn"] = self.env.action_space.sample()
        return observation, {key: value.asnumpy() for key, value in results.items()}


def write(kind: str, folder: Path) -> None:
    run = Run(kind, seed=1)
    observation, _ = run.go_on(run.env.reset())
    folder.mkdir(parents=True)
    ms.save_checkpoint(run.rollout, str(folder / "rollout.ckpt"))
    for name, owner in run.owners.items():
        np.savez(folder / f"{name}.npz", **owner.get_state())
    np.savez(folder / "expected.npz", **run.go_on(observation)[1])


def open_and_compare(kind: str, folder: Path) -> None:
    run = Run(kind, seed=2)
    ms.load_checkpoint(str(folder / "rollout.ckpt"), run.rollout)
    restored = {name: owner.set_state(folder / f"{name}.npz") for name, owner in run.owners.items()}
    with np.load(folder / "expected.npz") as expected:
        for key, value in run.go_on(restored["env"])[1].items():
            np.testing.assert_allclose(value, expected[key], 1e-5, 1e-5, err_msg=f"{folder} {key}")


if __name__ == "__main__":
    verb, *folders = sys.argv[1:]
    for folder in folders:
        for kind in SOURCES:
            {"write": write, "open": open_and_compare}[verb](kind, Path(folder, kind))
