"""Reinforcement-learning environments as MindSpore graph operators."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mindspore_envs.atari import make_atari as make_atari
    from mindspore_envs.compiled.config import EnvConfig as EnvConfig
    from mindspore_envs.compiled.env import CompiledEnv as CompiledEnv
    from mindspore_envs.compiled.random import Random as Random
    from mindspore_envs.compiled.state import EnvState as EnvState
    from mindspore_envs.errors import EnvFailure as EnvFailure
    from mindspore_envs.factory import make as make
    from mindspore_envs.graph.checking import check_env as check_env
    from mindspore_envs.graph.engine_cells import BatchedEnvironment as BatchedEnvironment
    from mindspore_envs.graph.engine_cells import GymEnvironment as GymEnvironment
    from mindspore_envs.graph.environment import Environment as Environment
    from mindspore_envs.graph.evaluation import evaluate as evaluate
    from mindspore_envs.graph.normalization import ObsNormEnv as ObsNormEnv
    from mindspore_envs.graph.normalization import RewardNormEnv as RewardNormEnv
    from mindspore_envs.graph.operator import HostOperator as HostOperator
    from mindspore_envs.graph.rollout import Rollout as Rollout
    from mindspore_envs.graph.space import Space as Space
    from mindspore_envs.graph.statistics import RunningMeanStd as RunningMeanStd
    from mindspore_envs.graph.wrapper import RescaleAction as RescaleAction
    from mindspore_envs.graph.wrapper import Wrapper as Wrapper

__version__ = "0.1.0"

# Names load at first use, so that a worker process never imports MindSpore.
_MODULES = {
    "make": "factory",
    "make_atari": "atari",
    "Environment": "graph.environment",
    "GymEnvironment": "graph.engine_cells",
    "BatchedEnvironment": "graph.engine_cells",
    "Space": "graph.space",
    "Rollout": "graph.rollout",
    "evaluate": "graph.evaluation",
    "Wrapper": "graph.wrapper",
    "ObsNormEnv": "graph.normalization",
    "RewardNormEnv": "graph.normalization",
    "RescaleAction": "graph.wrapper",
    "RunningMeanStd": "graph.statistics",
    "CompiledEnv": "compiled.env",
    "EnvConfig": "compiled.config",
    "EnvState": "compiled.state",
    "Random": "compiled.random",
    "HostOperator": "graph.operator",
    "check_env": "graph.checking",
    "EnvFailure": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
