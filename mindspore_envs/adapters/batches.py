"""Recognising simulators that are a whole batch of PyTorch tensors, without importing PyTorch."""

import enum
import sys
from typing import Any

from gymnasium.vector import VectorEnv

from mindspore_envs.adapters.chain import layers_of


class TensorApi(enum.Enum):
    ISAAC_LAB = enum.auto()
    ISAAC_GYM = enum.auto()
    RSL_RL = enum.auto()
    MANI_SKILL = enum.auto()


def tensor_api(source: Any) -> TensorApi | None:
    """Return the tensor API of the outermost layer with one, as a wrapper may have changed it."""
    if "torch" not in sys.modules or isinstance(source, type) or not hasattr(source, "step"):
        return None
    return next(filter(None, map(_api_of, layers_of(source))), None)


def attribute_of(source: Any, name: str, default: Any = None) -> Any:
    """Return an attribute of the outermost layer that has it. Gymnasium's do not forward any."""
    holders = (layer for layer in layers_of(source) if hasattr(layer, name))
    return getattr(next(holders, None), name, default)


def _api_of(layer: Any) -> TensorApi | None:
    def has(*names: str) -> bool:
        return all(hasattr(layer, name) for name in names)

    if not has("num_envs", "device"):
        return None
    if has("get_observations", "num_actions"):
        return TensorApi.RSL_RL
    if has("rl_device"):
        return TensorApi.ISAAC_GYM
    if isinstance(layer, VectorEnv):
        return TensorApi.MANI_SKILL if has("auto_reset") else None
    is_marked = getattr(layer, "is_vector_env", False)
    return TensorApi.ISAAC_LAB if is_marked and has("single_action_space") else None
