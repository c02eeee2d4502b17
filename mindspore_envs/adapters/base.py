"""What all adapters share."""

from typing import Any

import gymnasium

from mindspore_envs.adapters.chain import defines, layers_of
from mindspore_envs.spaces.agents import Team

Start = tuple[Any, dict[str, Any]]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class Adapter(gymnasium.Env[Any, Any]):
    """The base of adapters. `call`, `get_attr` and `set_attr` reach through it to the simulator."""

    # Whether its steps run MindSpore's operators.
    uses_tensors = False
    # Why its state cannot be saved, if that is known beforehand.
    why_not_resumable = ""

    def __init__(self, source: Any) -> None:
        self.team = Team()
        self.source = source
        self.render_mode = getattr(source, "render_mode", None)

    def _holder(self, name: str) -> Any:
        shown = (self, getattr(self.source, "unwrapped", self.source), self.source)
        holder = next((each for each in shown if hasattr(each, name)), None)
        if holder is None or defines(holder, name):
            return holder
        # A value set on a wrapper that only forwards the attribute would never be read.
        return next((each for each in layers_of(self.source) if defines(each, name)), holder)

    def has_wrapper_attr(self, name: str) -> bool:
        return self._holder(name) is not None

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self._holder(name), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        holder = self._holder(name)
        if holder is not None or force:
            setattr(self if holder is None else holder, name, value)
        return holder is not None or force

    def render(self) -> Any:
        if getattr(self.source, "render_mode", None):
            return self.source.render()
        return self.source.render(mode=self.render_mode)  # From before it was fixed in advance.

    def close(self) -> None:
        if hasattr(self.source, "close"):
            self.source.close()
