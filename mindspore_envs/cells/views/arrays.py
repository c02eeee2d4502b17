"""An environment cell on NumPy arrays, which is what every view is built on."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.moves import Moves
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.bridge.stateful import HostState
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.spaces.agents import instance_space
from mindspore_envs.cells.spaces.space import Space, layout_of
from mindspore_envs.cells.wiring import Wiring
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.moves import TransformedMoves
from mindspore_envs.transforms.pipeline import Pipeline


class Viewed(Protocol):
    """What a view needs of an `Environment`."""

    observation_space: Space
    action_space: Space
    autoreset: bool
    agents: tuple[Any, ...]
    turn_based: bool
    config: Any

    @property
    def batched(self) -> bool: ...
    @property
    def num_envs(self) -> int: ...
    @property
    def done_space(self) -> Space: ...
    def seed(self, seed: Any = None) -> None: ...
    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest: ...
    def reset_where(self, mask: Any) -> Nest: ...
    def step_with_info(self, action: Nest) -> Any: ...
    def render(self, ids: Any = None) -> Any: ...
    def call(self, name: str, *args: Any, **kwargs: Any) -> Any: ...
    def get_attr(self, name: str) -> Any: ...
    def set_attr(self, name: str, value: Any, ids: Any = None, *, each: bool = False) -> None: ...
    def close(self) -> None: ...


class ArrayEnv:
    """Steps an environment cell on arrays. If all its layers fuse, no tensor is made on the way.

    Args:
        env: The cell.
        wirings: The `Wiring` of the cell and of each one inside it, the outermost first.

    Attributes:
        cells: The cell and each one inside it.
        driver: The innermost cell's driver, if it has one.
        spaces: The Gymnasium spaces of one instance's observations and actions.
    """

    def __init__(self, env: Viewed, wirings: Sequence[Wiring]) -> None:
        self.env, self.driver = env, wirings[-1].driver
        self.cells = [env, *(wiring.inner for wiring in wirings[:-1])]
        # Trainers seed the spaces, and must not disturb the cell's.
        self.spaces = [
            copy.deepcopy(instance_space(space, env.batched))
            for space in (env.observation_space, env.action_space)
        ]
        self.layout = Layout(self.spaces[0], "observation")
        self.render_mode = self.driver.render_mode() if self.driver else None
        self.render_fps = (self.driver.render_fps() if self.driver else None) or 30
        self._fused = None
        if self.driver and all(each.fuses and (each.transform or each.driver) for each in wirings):
            self._fused = _FusedStep(self.driver, self.cells[-1], wirings[-2::-1])

    def step(self, action: Nest) -> Any:
        """Step, and return the results of `step_with_info` as arrays that the next call reuses."""
        if self._fused:
            return self._fused(action)
        return map_leaves(to_numpy, self.env.step_with_info(action))

    def observed(self, observation: Nest, rows: Any = ...) -> Nest:
        """Return a copy of an observation, or of some of its rows, in the dtypes of its space."""
        return self.layout.for_source(list(map(to_numpy, self.layout.split(observation))), rows)


class _FusedStep:
    """A driver's step with the transforms of some wrapper cells after it, the innermost first."""

    def __init__(self, driver: Driver, source: Viewed, wirings: Sequence[Wiring]) -> None:
        transforms: list[Any] = [wiring.transform for wiring in wirings]
        layout, _ = layout_of(source.observation_space, "observation")
        self._pipeline = Pipeline(transforms, layout, source.done_space.shape, source.autoreset)
        parameters = [parameter for wiring in wirings for parameter in wiring.parameters]
        self._state = HostState(parameters) if parameters else None
        self._moves: Moves = driver
        if transforms:
            self._moves = TransformedMoves(driver, self._pipeline, driver.spec.action)

    def __call__(self, action: Nest) -> Any:
        wait_for_graphs()
        action = map_leaves(to_numpy, action)
        if self._state is None:
            return self._moves.step_with_info(action)
        step = self._moves.step_with_info
        results, statistics = self._pipeline.using(step, self._state.read(), action)
        self._state.write(statistics)
        return results


def summed(reward: Any, rank: int) -> Any:
    """Return a float64 copy of rewards, with all axes but the first `rank` added up."""
    reward = np.array(reward, float)
    return reward.sum(tuple(range(rank, reward.ndim))) if reward.ndim > rank else reward
