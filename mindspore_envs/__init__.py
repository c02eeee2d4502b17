"""Reinforcement-learning environments as MindSpore graph operators."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mindspore_envs.adapters.starcraft.pysc2 import PySC2Env as PySC2Env
    from mindspore_envs.atari import make_atari as make_atari
    from mindspore_envs.cells.engine_cells import BatchedEnvironment as BatchedEnvironment
    from mindspore_envs.cells.engine_cells import GymEnvironment as GymEnvironment
    from mindspore_envs.cells.environment import Environment as Environment
    from mindspore_envs.cells.host_operator import HostOperator as HostOperator
    from mindspore_envs.cells.jit import jit as jit
    from mindspore_envs.cells.nests import map_nest as map_nest
    from mindspore_envs.cells.policy.actor import Actor as Actor
    from mindspore_envs.cells.policy.advantages import advantages as advantages
    from mindspore_envs.cells.policy.rollout import Rollout as Rollout
    from mindspore_envs.cells.replay_buffer import ReplayBuffer as ReplayBuffer
    from mindspore_envs.cells.spaces.space import Space as Space
    from mindspore_envs.cells.wrappers.frame_stack import FrameStackEnv as FrameStackEnv
    from mindspore_envs.cells.wrappers.merging import merge_statistics as merge_statistics
    from mindspore_envs.cells.wrappers.obs_norm import ObsNormEnv as ObsNormEnv
    from mindspore_envs.cells.wrappers.rescale_action import RescaleAction as RescaleAction
    from mindspore_envs.cells.wrappers.reward_norm import RewardNormEnv as RewardNormEnv
    from mindspore_envs.cells.wrappers.running_mean_std import RunningMeanStd as RunningMeanStd
    from mindspore_envs.cells.wrappers.wrapper import Wrapper as Wrapper
    from mindspore_envs.checking import check_env as check_env
    from mindspore_envs.compiled.config import EnvConfig as EnvConfig
    from mindspore_envs.compiled.env import CompiledEnv as CompiledEnv
    from mindspore_envs.compiled.game import CompiledGame as CompiledGame
    from mindspore_envs.compiled.mujoco_env import CompiledMujoco as CompiledMujoco
    from mindspore_envs.compiled.random import Random as Random
    from mindspore_envs.compiled.state import EnvState as EnvState
    from mindspore_envs.compiled.state import persistent as persistent
    from mindspore_envs.core.errors import EnvFailure as EnvFailure
    from mindspore_envs.evaluation import evaluate as evaluate
    from mindspore_envs.factory import make as make

__version__ = "0.3.0"

# Names load at first use, so that a worker process never imports MindSpore.
_MODULES = {
    "make": "factory",
    "make_atari": "atari",
    "Environment": "cells.environment",
    "GymEnvironment": "cells.engine_cells",
    "BatchedEnvironment": "cells.engine_cells",
    "Space": "cells.spaces.space",
    "Rollout": "cells.policy.rollout",
    "Actor": "cells.policy.actor",
    "ReplayBuffer": "cells.replay_buffer",
    "evaluate": "evaluation",
    "jit": "cells.jit",
    "advantages": "cells.policy.advantages",
    "map_nest": "cells.nests",
    "Wrapper": "cells.wrappers.wrapper",
    "ObsNormEnv": "cells.wrappers.obs_norm",
    "RewardNormEnv": "cells.wrappers.reward_norm",
    "FrameStackEnv": "cells.wrappers.frame_stack",
    "RescaleAction": "cells.wrappers.rescale_action",
    "RunningMeanStd": "cells.wrappers.running_mean_std",
    "merge_statistics": "cells.wrappers.merging",
    "CompiledEnv": "compiled.env",
    "CompiledGame": "compiled.game",
    "CompiledMujoco": "compiled.mujoco_env",
    "EnvConfig": "compiled.config",
    "EnvState": "compiled.state",
    "persistent": "compiled.state",
    "Random": "compiled.random",
    "HostOperator": "cells.host_operator",
    "PySC2Env": "adapters.starcraft.pysc2",
    "check_env": "checking",
    "EnvFailure": "core.errors",
}
_USED_IN_GRAPHS = "advantages", "map_nest"
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("envs", "heads", "wrappers"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULES[name].startswith(("cells.", "factory", "atari")):
        # MindSpore's compiler looks only among a module's globals.
        globals().update({function: _load(function) for function in _USED_IN_GRAPHS})
    return _load(name)


def _load(name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
