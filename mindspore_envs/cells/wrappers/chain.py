"""Reading an environment's list of transforms off its wrapper cells."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mindspore_envs.batch.driver import Driver
from mindspore_envs.batch.moves import Moves
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.stateful import StatefulFunction
from mindspore_envs.cells.environment import Environment, wiring_of
from mindspore_envs.cells.spaces.space import layout_of
from mindspore_envs.cells.wrappers.wrapper import Wrapper
from mindspore_envs.core.nests import Nest
from mindspore_envs.transforms.base import Normalizer, Transform
from mindspore_envs.transforms.moves import TransformedMoves
from mindspore_envs.transforms.pipeline import Pipeline

_CHANGED_IN = {
    "observation": ("observation", "step", "step_with_info"),
    "reward": ("reward", "step", "step_with_info"),
}


class Chain:
    """The transforms of some wrapper cells, the innermost first, and the `source` inside them.

    Attributes:
        driver: The source's driver, if calling that is the same as calling the source.
        parameters: The Parameters of the transforms' statistics, in order.
    """

    def __init__(self, source: Environment, cells: Sequence[Environment]) -> None:
        wiring, wirings = wiring_of(source), [wiring_of(cell) for cell in cells]
        self.source, self.driver = source, wiring.driver if wiring.fuses else None
        self.transforms: list[Any] = [each.transform for each in wirings]
        self.parameters = tuple(parameter for each in wirings for parameter in each.parameters)
        layout, _ = layout_of(source.observation_space, "observation")
        self.pipeline = Pipeline(self.transforms, layout, source.done_space.shape, source.autoreset)

    def function(
        self, run: Callable[..., Nest], preview: Callable[..., Nest], learns: bool = True
    ) -> Any:
        """Return an operator for `run`, during which the pipeline has its statistics."""
        if not self.parameters:
            return HostFunction(run, preview)
        with_statistics = functools.partial(self.pipeline.using, run)
        return StatefulFunction(with_statistics, preview, self.parameters, learns)

    def moves(self, driver: Driver) -> tuple[Moves, Moves]:
        """Return the driver's calls with the transforms applied, and their previews."""
        if not self.transforms:
            return driver, driver.preview
        action = driver.spec.action
        return (
            TransformedMoves(driver, self.pipeline, action),
            TransformedMoves(driver.preview, self.pipeline.preview(), action),
        )


def layers_of(env: Environment | None) -> Iterator[Environment]:
    while env is not None:
        yield env
        env = wiring_of(env).inner


def chain_of(env: Environment, *outer: Environment) -> Chain:
    """Return the chain of the outer layers of `env` that only transform, and then of `outer`."""
    cells = list(outer)
    while (wiring := wiring_of(env)).fuses and wiring.transform:
        cells.insert(0, env)
        env = wiring.inner
    return Chain(env, cells)


def normalizers_of(env: Environment) -> tuple[Chain, str | None]:
    """Return the chain of normalisers that can be applied to stored values, and any obstacle.

    The chain's source is the cell whose observations are raw. If a cell changes what a normaliser
    gives, the chain is empty, and the obstacle is that cell's name.
    """
    found: list[Environment] = []
    changed_by: dict[str, str] = {}
    source = env
    for cell in layers_of(env):
        changes = {kind for kind, hooks in _CHANGED_IN.items() if overrides(cell, *hooks)}
        transform: Transform | None = wiring_of(cell).transform
        if isinstance(transform, Normalizer):
            kind = "observation" if transform.changes_observations else "reward"
            if obstacle := changed_by.get(kind) or (kind in changes and type(cell).__name__):
                return Chain(env, ()), obstacle
            found.insert(0, cell)
            source = wiring_of(cell).inner if transform.changes_observations else source
            changes.add(kind)
        elif transform and transform.changes_observations:
            changes.add("observation")
        changed_by |= dict.fromkeys(changes, type(cell).__name__)
    return Chain(source, found), None


def overrides(cell: Environment, *hooks: str) -> bool:
    """Whether its class has any of these methods in another form than `Wrapper` has."""
    return any(getattr(type(cell), name, None) is not getattr(Wrapper, name) for name in hooks)
