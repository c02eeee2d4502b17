"""Running statistics that are Parameters, and are updated on the host."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.bridge.stateful import StatefulFunction, Values
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.moments import EPSILON, Moments


class RunningMeanStd(CopiesDeeply, nn.Cell):
    """The mean and variance of each feature over all that `add` has seen.

    Calling it gives `(x - mean) / sqrt(var + 1e-8)` as float32.

    Args:
        shape: The shape of the features.
        name: Its Parameters are `<name>.count`, `<name>.mean` and `<name>.var`, whatever Cell holds
            it. Two in one Cell need different names. A copy's are renamed as other Parameters are.

    Attributes:
        count: The number of samples. Like the other two, a float64 Parameter that is not trained.
        mean: Their mean.
        var: Their variance, 1 before the first.
    """

    def __init__(self, shape: int | Iterable[int] = (), name: str = "running_mean_std") -> None:
        super().__init__(auto_prefix=False)
        lengths = shape if isinstance(shape, Iterable) else (shape,)
        self.shape = tuple(whole_number("shape", length) for length in lengths)
        if not isinstance(name, str) or not name:
            raise TypeError(f"name must be a string, got {name!r}.")
        self.mean = untrained(np.zeros(self.shape), f"{name}.mean", keeps_name=True)
        self.var = untrained(np.ones(self.shape), f"{name}.var", keeps_name=True)
        # Last, so that a checkpoint of another shape is refused before any of it is loaded.
        self.count = untrained(np.zeros(()), f"{name}.count", keeps_name=True)
        self._is_frozen = False
        self._updater = updater = _Updater(self.shape)
        parameters = self.count, self.mean, self.var
        self._update = StatefulFunction(updater.update, updater.check, parameters)
        self._read = StatefulFunction(updater.read, updater.preview_read, parameters, assigns=False)

    def cells_and_names(self, cells: Any = None, name_prefix: str = "") -> Iterator[Any]:
        for other in cells or ():
            if (
                isinstance(other, RunningMeanStd)
                and other is not self
                and other.mean.name == self.mean.name
            ):
                raise ValueError(
                    f"This Cell holds two sets of statistics with a Parameter {self.mean.name!r}, "
                    "and a checkpoint would keep only one. Give one of them another name=."
                )
        return loading_whole([self], cells, super().cells_and_names(cells, name_prefix))

    # Not `update`: the compiler turns `name.update(x)` into `name = name.update(x)`.
    def add(self, x: Any) -> None:
        """Count the rows of `x`, which has any leading axes, except those that are not finite."""
        self._update(x)

    @outside_graphs
    def freeze(self) -> None:
        """Make `add` do nothing, in graphs already compiled too. It then exports to MindIR."""
        self._is_frozen = self._updater.frozen = True

    @outside_graphs
    def unfreeze(self) -> None:
        """Undo `freeze`."""
        self._is_frozen = self._updater.frozen = False

    def construct(self, x: Tensor) -> Tensor:
        return standardized(self, x, self._is_frozen)[1].astype(ms.float32)


def loading_whole(
    statistics: Sequence[RunningMeanStd], visited: Any, walk: Iterator[Any]
) -> Iterator[Any]:
    """Pass on a walk over cells, and refuse if only some of these Parameters were set during it.

    MindSpore loads a checkpoint in such a walk, and only warns of the names that it lacks.
    """
    unvisited = [each for each in statistics if each not in (visited or ())]
    before = [(x, x.replaced) for each in unvisited for x in (each.count, each.mean, each.var)]
    try:
        yield from walk
    except _PartlyLoaded:
        # If the set was one of these, they are all put back below.
        if all(parameter.replaced is mark for parameter, mark in before):
            raise
    missing = [parameter.name for parameter, mark in before if parameter.replaced is mark]
    if missing and len(missing) < len(before):
        for parameter, mark in before:
            if parameter.replaced is not mark:
                parameter.put_back()
        raise _PartlyLoaded(
            f"The checkpoint has only some of a normaliser's statistics, and lacks {missing}. None "
            "of them was loaded. Load one that was saved with the whole normaliser, or leave all "
            "its Parameters out."
        )


class _PartlyLoaded(ValueError):
    pass


def standardized(statistics: RunningMeanStd, x: Tensor, is_frozen: bool) -> tuple[Tensor, Tensor]:
    """The count, and `x` in standard units as float64."""
    # Read directly, a Parameter that the same graph assigns later would be rounded to float32.
    count, mean, var = (
        (statistics.count, statistics.mean, statistics.var) if is_frozen else statistics._read()
    )
    return count, (x.astype(ms.float64) - mean) / ops.sqrt(var + EPSILON)


class _Updater:
    def __init__(self, shape: Shape) -> None:
        self._shape, self.frozen = shape, False

    def check(self, x: Any) -> None:
        shape, came = self._shape, np.shape(x)
        if len(came) < len(shape) or came[len(came) - len(shape) :] != shape:
            raise ValueError(f"x must end in the feature shape {shape}, got {came}.")

    def update(self, values: Values, x: Any) -> tuple[None, Values]:
        self.check(x)
        return None, values if self.frozen else Moments(*values).merged(np.asarray(x))

    def read(self, values: Values) -> tuple[Values, Values]:
        return values, values

    def preview_read(self) -> Values:
        return Moments.of_nothing(self._shape)
