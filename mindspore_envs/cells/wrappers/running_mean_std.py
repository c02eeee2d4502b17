"""Running statistics that are Parameters, and are updated on the host."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.order import after_all_before, in_float64_on_host
from mindspore_envs.bridge.outline import Tensors, compiling
from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.runtime import outside_graphs, wait_for_graphs
from mindspore_envs.bridge.stateful import StatefulFunction, Values
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.moments import EPSILON, Moments

_ZERO, _EPSILON = Tensor(np.zeros(())), Tensor(np.array(EPSILON))
_TOO_WIDE_FOR_FLOAT32 = (ms.float64, ms.int32, ms.int64, ms.uint32, ms.uint64)


class RunningMeanStd(CopiesDeeply, nn.Cell):
    """The mean and variance of each feature over all that `add` has seen.

    Calling it gives `(x - mean) / sqrt(var + 1e-8)` as float32. That exports to MindIR.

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
        self._updater = updater = _Updater(self.shape)
        parameters = self.count, self.mean, self.var
        self._update = StatefulFunction(updater.update, updater.check, parameters)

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
        """Make `add` do nothing, in graphs already compiled too."""
        self._updater.frozen = True

    @outside_graphs
    def unfreeze(self) -> None:
        """Undo `freeze`."""
        self._updater.frozen = False

    def construct(self, x: Tensor) -> Tensor:
        return standardized(self, x, ms.float32)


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


def standardized(statistics: RunningMeanStd, x: Tensor, dtype: Any) -> Tensor:
    """`x` in standard units, as float32 or float64, with all float64 arithmetic on the CPU."""
    if dtype == ms.float64 or x.dtype in _TOO_WIDE_FOR_FLOAT32:
        mean, spread = _in_float64(statistics)
        centred = on_cpu.subtract(in_float64_on_host(x), mean)
        return on_cpu.cast(on_cpu.divide(centred, spread), dtype)
    rounded_mean, rest_of_mean, spread = _in_float32(statistics)
    # Near the mean the first difference is exact, so a large mean costs no precision.
    return (x.astype(ms.float32) - rounded_mean - rest_of_mean) / spread


def has_more_than(statistics: RunningMeanStd, count: Tensor) -> Tensor:
    if compiling():
        after_all_before()
        return ops.stop_gradient(on_cpu.parameter_exceeds(statistics.count, count))
    return Tensor(np.array(_moments(statistics).size > count.asnumpy()))


def _in_float64(statistics: RunningMeanStd) -> Tensors:
    """The mean and the spread."""
    if compiling():
        after_all_before()
        mean = on_cpu.add_to_parameter(statistics.mean, _ZERO)
        spread = on_cpu.sqrt(on_cpu.add_to_parameter(statistics.var, _EPSILON))
        return ops.stop_gradient(mean), ops.stop_gradient(spread)
    moments = _moments(statistics)
    return Tensor(np.array(moments.mean)), Tensor(np.array(moments.spread()))


def _in_float32(statistics: RunningMeanStd) -> Tensors:
    """The mean as the sum of two numbers, and the spread."""
    if compiling():
        mean, spread = _in_float64(statistics)
        rounded = on_cpu.cast(mean, ms.float32)
        rest = on_cpu.subtract(mean, on_cpu.cast(rounded, ms.float64))
        return rounded, on_cpu.cast(rest, ms.float32), on_cpu.cast(spread, ms.float32)
    # Eagerly, one operator costs more than all of this.
    moments = _moments(statistics)
    terms = moments.mean, moments.mean - moments.mean.astype(np.float32), moments.spread()
    return tuple([Tensor.from_numpy(np.array(term, np.float32)) for term in terms])


def _moments(statistics: RunningMeanStd) -> Moments:
    wait_for_graphs()
    return Moments(statistics.count.asnumpy(), statistics.mean.asnumpy(), statistics.var.asnumpy())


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
