"""The built-in compiled environments: a file of rules for each, and a line in `BUILT_IN`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mindspore_envs.envs.acrobot import Acrobot
from mindspore_envs.envs.cartpole import CartPole
from mindspore_envs.envs.mountain_car import MountainCar
from mindspore_envs.envs.mountain_car_continuous import MountainCarContinuous
from mindspore_envs.envs.pendulum import Pendulum

BUILT_IN: dict[str, Callable[..., Any]] = {
    "CartPole-v0": functools.partial(CartPole, max_steps=200),
    "CartPole-v1": CartPole,
    "Pendulum-v1": Pendulum,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
}


def fixed_sources(env_class: type) -> list[Path] | None:
    """The files that, with its config, decide all that a built-in environment does.

    Its kernel can then be kept on disk. A user's class may read anything, and gives `None`.
    """
    is_built_in = any(env_class is getattr(entry, "func", entry) for entry in BUILT_IN.values())
    return sorted(Path(__file__).parent.rglob("*.py")) if is_built_in else None
