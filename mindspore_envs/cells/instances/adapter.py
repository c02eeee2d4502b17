"""An `Environment` cell behind Gymnasium's interface, so that any Python backend can batch it."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.bridge.inline import Token, Values, current, eagerly
from mindspore_envs.bridge.patches import for_instances
from mindspore_envs.bridge.tensors import to_numpy, to_tensors
from mindspore_envs.cells.instances.dry_run import only_passes_values
from mindspore_envs.cells.spaces.space import layout_of
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.core.seeds import derived_seed
from mindspore_envs.spaces.info import RESERVED_INFO


class Methods(NamedTuple):
    """The functions that move a cell, each of which takes the cell first.

    Attributes:
        step: Either `step`, or `step_with_info`.
    """

    reset: Callable[..., Nest]
    step: Callable[..., Nest]


class CellInstance(Adapter):
    """One instance of a batch, whose `source` is an `Environment` with no batch axis.

    The cell always runs from Python, so a graph holds one operator for the whole batch.
    """

    why_not_resumable = (
        "An Environment cell cannot be saved by playing its episode again, since its operators "
        "hide what they call. To resume, write the simulator as a gymnasium.Env. Or leave "
        "resumable out, and go on from your checkpoint with a reset."
    )

    def __init__(self, cell: Any, methods: Methods) -> None:
        super().__init__(cell)
        for name in ("observation_space", "action_space"):
            if not hasattr(cell, name):
                raise TypeError(f"{type(cell).__name__} must set {name} when it is built.")
        self.observation_space = cell.observation_space.gymnasium
        self.action_space = cell.action_space.gymnasium
        self.reward_space = getattr(cell.reward_space, "gymnasium", cell.reward_space)
        self.metadata = getattr(cell, "metadata", self.metadata)
        self._methods, self._action = methods, layout_of(cell.action_space, "action")[0]
        self._action_dtype = self._action.plain_form[1]
        # The observation with which a cell that resets itself has begun its next episode.
        self._begun: list[Nest] = []
        for_instances()
        action = self._action.map(lambda field: Token())
        self.uses_tensors = not (
            only_passes_values(cell, methods.reset)
            and only_passes_values(cell, methods.step, action)
        )

    def _with_tensors(self, method: Callable[..., Nest], *arguments: Nest, **options: Any) -> Nest:
        with eagerly():
            results = method(self.source, *map(to_tensors, arguments), **options)
            # A result may be a Parameter, which the next call changes.
            return map_leaves(lambda leaf: np.array(to_numpy(leaf)), results)

    def _run(self, method: Callable[..., Nest], *arguments: Nest) -> Nest:
        if self.uses_tensors:
            return self._with_tensors(method, *arguments)
        outer, current.values = current.values, Values.ARRAYS
        try:
            return method(self.source, *arguments)
        finally:
            current.values = outer

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        begun, self._begun = self._begun, []
        if seed is not None:
            self._seed(seed)
        if options is not None:
            return self._with_tensors(self._methods.reset, options=options), {}
        return begun[0] if begun and seed is None else self._run(self._methods.reset), {}

    def _seed(self, seed: int) -> None:
        with eagerly():
            if self.uses_tensors:  # It may draw from its spaces.
                self.source.observation_space.seed(derived_seed(seed, 2))
                self.source.action_space.seed(derived_seed(seed, 3))
            with contextlib.suppress(NotImplementedError):
                self.source.seed(seed)

    def step(self, action: Any) -> Step:
        if self._action_dtype is not None:
            action = np.array(action, self._action_dtype)
        else:
            parts = zip(self._action.split(action), self._action.fields, strict=True)
            action = self._action.join([np.array(part, field.dtype) for part, field in parts])
        observation, reward, done, *info = self._run(self._methods.step, action)
        if type(reward) is np.ndarray and not reward.ndim:
            reward = reward.item()
        if done and self.source.autoreset:
            self._begun = [observation]
        if not info:
            return observation, reward, bool(done), False, {}
        return _with_info(observation, reward, bool(done), *info)

    def render(self) -> Any:
        return self.source.render()


def _with_info(observation: Nest, reward: Any, done: bool, info: dict[str, Nest]) -> Step:
    truncated = bool(info.get("truncated", False))
    terminated = bool(info.get("terminated", False)) or (done and not truncated)
    own = {key: value for key, value in info.items() if key not in RESERVED_INFO}
    return info.get("next_observation", observation), reward, terminated, truncated, own
