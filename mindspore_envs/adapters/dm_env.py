"""dm_env simulators, through Shimmy."""

from typing import Any

import gymnasium

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.core.errors import require


def adapt(source: Any) -> gymnasium.Env[Any, Any]:
    shimmy = require("shimmy", "dm-control")
    if hasattr(source, "physics"):
        return shimmy.DmControlCompatibilityV0(source, render_mode="rgb_array")
    return DmEnv(source)


class DmEnv(Adapter):
    """Shimmy's own class needs MuJoCo physics. dm_env itself has no way to seed or render."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        conversions = require("shimmy.utils.dm_env", "dm-control")
        self._converted = conversions.dm_env_step2gym_step
        self.observation_space = conversions.dm_spec2gym_space(source.observation_spec())
        self.action_space = conversions.dm_spec2gym_space(source.action_spec())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        return self._converted(self.source.reset())[0], {}

    def step(self, action: Any) -> Step:
        return self._converted(self.source.step(action))
