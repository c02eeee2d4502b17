"""The built-in compiled environments, with their configs and states, to build or to subclass.

Each is built as `CompiledEnv` says, with a config or with any of its fields as keywords, and given
to `make`. Its id with `backend="compiled"` does the same, with the fields in `env_kwargs`. The
examples have `jit=False` only so that they need not wait for the compiler. A subclass may override
the methods of `CompiledEnv`, `CompiledGame` or `CompiledMujoco`; any other method is internal.
"""

import functools
from collections.abc import Callable
from typing import Any

from mindspore_envs.envs.acrobot import Acrobot, AcrobotConfig, AcrobotState
from mindspore_envs.envs.cartpole import CartPole, CartPoleConfig, CartPoleState
from mindspore_envs.envs.connect_four import ConnectFour, ConnectFourState
from mindspore_envs.envs.door_key import DoorKey, DoorKeyConfig, DoorKeyState
from mindspore_envs.envs.mountain_car import MountainCar, MountainCarConfig, MountainCarState
from mindspore_envs.envs.mountain_car_continuous import (
    MountainCarContinuous,
    MountainCarContinuousConfig,
)
from mindspore_envs.envs.mujoco.ant import Ant, AntConfig, AntState
from mindspore_envs.envs.mujoco.half_cheetah import HalfCheetah, HalfCheetahConfig, HalfCheetahState
from mindspore_envs.envs.mujoco.hopper import Hopper, HopperConfig, HopperState
from mindspore_envs.envs.mujoco.humanoid import Humanoid, HumanoidConfig, HumanoidState
from mindspore_envs.envs.mujoco.humanoid_standup import (
    HumanoidStandup,
    HumanoidStandupConfig,
    HumanoidStandupState,
)
from mindspore_envs.envs.mujoco.inverted_double_pendulum import (
    InvertedDoublePendulum,
    InvertedDoublePendulumConfig,
    InvertedDoublePendulumState,
)
from mindspore_envs.envs.mujoco.inverted_pendulum import (
    InvertedPendulum,
    InvertedPendulumConfig,
    InvertedPendulumState,
)
from mindspore_envs.envs.mujoco.pusher import Pusher, PusherConfig, PusherState
from mindspore_envs.envs.mujoco.reacher import Reacher, ReacherConfig, ReacherState
from mindspore_envs.envs.mujoco.swimmer import Swimmer, SwimmerConfig, SwimmerState
from mindspore_envs.envs.mujoco.walker import Walker2d, Walker2dConfig
from mindspore_envs.envs.pendulum import Pendulum, PendulumConfig, PendulumState
from mindspore_envs.envs.simple_spread import SimpleSpread, SimpleSpreadConfig, SimpleSpreadState

# fmt: off
__all__ = [  # noqa: RUF022
    "Acrobot", "AcrobotConfig", "AcrobotState",
    "Ant", "AntConfig", "AntState",
    "CartPole", "CartPoleConfig", "CartPoleState",
    "ConnectFour", "ConnectFourState",
    "DoorKey", "DoorKeyConfig", "DoorKeyState",
    "HalfCheetah", "HalfCheetahConfig", "HalfCheetahState",
    "Hopper", "HopperConfig", "HopperState",
    "Humanoid", "HumanoidConfig", "HumanoidState",
    "HumanoidStandup", "HumanoidStandupConfig", "HumanoidStandupState",
    "InvertedDoublePendulum", "InvertedDoublePendulumConfig", "InvertedDoublePendulumState",
    "InvertedPendulum", "InvertedPendulumConfig", "InvertedPendulumState",
    "MountainCar", "MountainCarConfig", "MountainCarState",
    "MountainCarContinuous", "MountainCarContinuousConfig",
    "Pendulum", "PendulumConfig", "PendulumState",
    "Pusher", "PusherConfig", "PusherState",
    "Reacher", "ReacherConfig", "ReacherState",
    "SimpleSpread", "SimpleSpreadConfig", "SimpleSpreadState",
    "Swimmer", "SwimmerConfig", "SwimmerState",
    "Walker2d", "Walker2dConfig",
]
# fmt: on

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
