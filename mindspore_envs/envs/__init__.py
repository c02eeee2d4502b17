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
}
# No Python environment is known by these ids, so they need no `backend`.
ONLY_COMPILED = ("ConnectFour-v0", "SimpleSpread-v0")


def fixed_sources(env_class: type) -> list[Path] | None:
    """The files that, with its config, decide all that a built-in environment does.

    Its kernel can then be kept on disk. A user's class may read anything, and gives `None`.
    """
    is_built_in = any(env_class is getattr(entry, "func", entry) for entry in BUILT_IN.values())
    return sorted(Path(__file__).parent.rglob("*.py")) if is_built_in else None
