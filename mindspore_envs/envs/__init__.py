"""The built-in environments. A compiled one is a file of rules, and a line in `BUILT_IN`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mindspore_envs.envs.acrobot import Acrobot
from mindspore_envs.envs.cartpole import CartPole
from mindspore_envs.envs.connect_four import ConnectFour
from mindspore_envs.envs.door_key import DoorKey
from mindspore_envs.envs.mountain_car import MountainCar
from mindspore_envs.envs.mountain_car_continuous import MountainCarContinuous
from mindspore_envs.envs.mujoco.ant import Ant
from mindspore_envs.envs.mujoco.half_cheetah import HalfCheetah
from mindspore_envs.envs.mujoco.hopper import Hopper
from mindspore_envs.envs.mujoco.humanoid import Humanoid
from mindspore_envs.envs.mujoco.humanoid_standup import HumanoidStandup
from mindspore_envs.envs.mujoco.inverted_double_pendulum import InvertedDoublePendulum
from mindspore_envs.envs.mujoco.inverted_pendulum import InvertedPendulum
from mindspore_envs.envs.mujoco.pusher import Pusher
from mindspore_envs.envs.mujoco.reacher import Reacher
from mindspore_envs.envs.mujoco.swimmer import Swimmer
from mindspore_envs.envs.mujoco.walker import Walker2d
from mindspore_envs.envs.pendulum import Pendulum
from mindspore_envs.envs.simple_spread import SimpleSpread

BUILT_IN: dict[str, Callable[..., Any]] = {
    "CartPole-v0": functools.partial(CartPole, max_steps=200),
    "CartPole-v1": CartPole,
    "Pendulum-v1": Pendulum,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
    "ConnectFour-v0": ConnectFour,
    "SimpleSpread-v0": SimpleSpread,
    "MiniGrid-DoorKey-5x5-v0": functools.partial(DoorKey, size=5, max_steps=250),
    "MiniGrid-DoorKey-8x8-v0": DoorKey,
    "Ant-v5": Ant,
    "HalfCheetah-v5": HalfCheetah,
    "Hopper-v5": Hopper,
    "Humanoid-v5": Humanoid,
    "HumanoidStandup-v5": HumanoidStandup,
    "InvertedDoublePendulum-v5": InvertedDoublePendulum,
    "InvertedPendulum-v5": InvertedPendulum,
    "Pusher-v5": Pusher,
    "Reacher-v5": Reacher,
    "Swimmer-v5": Swimmer,
    "Walker2d-v5": Walker2d,
}
# No Python environment is known by these ids, so they need no `backend`.
ONLY_COMPILED = ("ConnectFour-v0", "SimpleSpread-v0")


def fixed_sources(env_class: type) -> list[Path] | None:
    """The files that, with its config, decide all that a built-in environment does.

    Its kernel can then be kept on disk. A user's class may read anything, and gives `None`.
    """
    is_built_in = any(env_class is getattr(entry, "func", entry) for entry in BUILT_IN.values())
    return sorted(Path(__file__).parent.rglob("*.py")) if is_built_in else None
