"""Classic control, written from the equations, with Gymnasium's spaces, rewards and limits."""

import functools
from collections.abc import Callable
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
