"""Other simulators' APIs, presented as a `gymnasium.Env`."""

import importlib
from typing import Any

import gymnasium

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
    for attribute, module in _ADAPTERS.items():
        if hasattr(source, attribute) and hasattr(source, "step"):
            return importlib.import_module(f"{__name__}.{module}").adapt(source)
    raise TypeError(
        "A factory must return a Gymnasium, PettingZoo, SMAC, dm_env or Gym environment, got "
        f"{source!r:.80}."
    )
