"""Other simulators' APIs, presented as a `gymnasium.Env`."""

import importlib
from typing import Any

import gymnasium

from mindspore_envs.compiled.env import CompiledEnv

# The first module whose attribute the source has; each has `adapt(source)`.
_ADAPTERS = {
    "possible_agents": "pettingzoo",
    "get_avail_agent_actions": "smac",
    "observation_spec": "dm_env",
    "action_space": "old_gym",
}


def as_gymnasium(source: Any) -> gymnasium.Env[Any, Any]:
    if isinstance(source, gymnasium.Env):
        return source
    if isinstance(source, CompiledEnv) or hasattr(source, "num_envs"):
        raise TypeError(
            f"A {type(source).__name__} is a batch, or brings its own backend, so it cannot be one "
            "instance of another. Pass a VectorEnv or CompiledEnv to make as it is, not a factory."
        )
    for attribute, module in _ADAPTERS.items():
        if hasattr(source, attribute) and hasattr(source, "step"):
            return importlib.import_module(f"{__name__}.{module}").adapt(source)
    raise TypeError(
        "A factory must return a Gymnasium, PettingZoo, SMAC, dm_env or Gym environment, got "
        f"{source!r:.80}."
    )
