"""Running statistics that are Parameters, and are updated on the host."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.order import after_all_before, in_float64_on_host
from mindspore_envs.bridge.outline import Tensors, compiling
from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.runtime import outside_graphs, wait_for_graphs
from mindspore_envs.bridge.stateful import StatefulFunction, Values
from mindspore_envs.cells.spaces.field_ops import leading_shape
from mindspore_envs.core.arguments import whole_number
from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape
from mindspore_envs.transforms.moments import EPSILON, Moments, Switch

_ZERO, _EPSILON = Tensor(np.zeros(())), Tensor(np.array(EPSILON))
_TOO_WIDE_FOR_FLOAT32 = (ms.float64, ms.int32, ms.int64, ms.uint32, ms.uint64)


class RunningMeanStd(CopiesDeeply, nn.Cell):
    """A Cell that keeps the mean and variance of each feature, over all that `add` has seen.

    Calling it on `x` of shape `(..., *shape)` gives `(x - mean) / sqrt(var + 1e-8)`, as float32 of
    the same shape. That call exports to MindIR.

    Args:
        shape: The shape of the features.
        name: The prefix of its Parameters, which are `<name>.count`, `.mean`, `.var` and `.missed`,
            whatever Cell holds it. Two in one Cell need different names. A copy's are renamed as
            other Parameters are.

    Attributes:
        count: The number of samples, of shape `()`. Like the next three, it is a float64 Parameter
            that is not trained.
        mean: Their mean, of `shape`.
        var: Their variance, of `shape`. It is 1 before the first sample.
        missed: For each feature, in how many of the samples it was not finite, and was left out.

    Raises:
        ValueError: `x` does not end in `shape`, or a value is loaded that no samples could give.

    Example:
        >>> statistics = RunningMeanStd(shape=(1,))
        >>> statistics.add(Tensor([[1.0], [5.0]]))
        >>> statistics(Tensor([[3.0], [7.0]])).tolist()
        [[0.0], [2.0]]
    """

    # Whether earlier releases left this part of an observation raw, and so saved nothing of it.
    _is_new = False
    # If a normaliser built it, a Parameter with that one's arguments.
    _settings: Any

    def __init__(self, shape: int | Iterable[int] = (), name: str = "running_mean_std") -> None:
        super().__init__(auto_prefix=False)
        lengths = shape if isinstance(shape, Iterable) else (shape,)
        self.shape = tuple(whole_number("shape", length) for length in lengths)
        if not isinstance(name, str) or not name:
            raise TypeError(f"name must be a string, got {name!r}.")
        self.mean = untrained(np.zeros(self.shape), f"{name}.mean", True, check=_check_finite)
        at_least_zero = functools.partial(untrained, keeps_name=True, check=_check_not_negative)
        self.var = at_least_zero(np.ones(self.shape), f"{name}.var")
        self.missed = at_least_zero(np.zeros(self.shape), f"{name}.missed")
        # After those, so that a checkpoint of another shape is refused before any of it is loaded.
        self.count = at_least_zero(np.zeros(()), f"{name}.count")
        self._updater = updater = _Updater(self.shape)
        self._update = StatefulFunction(updater.update, updater.check, parameters_of(self))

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
        """Count samples into the statistics, in a graph or eagerly.

        Args:
            x: A tensor or an array of shape `(..., *shape)`, with any leading axes. A value that is
                not finite is left out, and a sample with no finite value is not counted.

        Raises:
            ValueError: `x` does not end in `shape`.

        Example:
            >>> statistics = RunningMeanStd()
            >>> statistics.add(Tensor([1.0, 5.0, np.nan]))
            >>> int(statistics.count), float(statistics.mean), float(statistics.var)
            (2, 3.0, 4.0)
        """
        self._update(x)

    @outside_graphs
    def freeze(self) -> None:
        """Stop `add` and every normaliser from changing the statistics, in compiled graphs too.

        Example:
            >>> statistics = RunningMeanStd()
            >>> statistics.freeze()
            >>> statistics.add(Tensor([1.0, 5.0]))
            >>> int(statistics.count)
            0
        """
        self._updater.switch.is_frozen = True

    @outside_graphs
    def unfreeze(self) -> None:
        """Let the statistics change again after `freeze`.

        Example:
            >>> statistics = RunningMeanStd()
            >>> statistics.freeze()
            >>> statistics.unfreeze()
            >>> statistics.add(Tensor([1.0, 5.0]))
            >>> int(statistics.count)
            2
        """
        self._updater.switch.is_frozen = False

    def construct(self, x: Tensor) -> Tensor:
        leading_shape(x.shape, self.shape)
        return standardized(self, x, ms.float32)


def parameters_of(statistics: RunningMeanStd) -> tuple[Parameter, ...]:
    """Return the four Parameters of the statistics, in the order of the fields of `Moments`."""
    return statistics.count, statistics.mean, statistics.var, statistics.missed


def switch_of(statistics: RunningMeanStd) -> Switch:
    return statistics._updater.switch


def statistics_for(
    shape: Shape, name: str, settings: dict[str, float], is_new: bool = False
) -> RunningMeanStd:
    """Build a normaliser's statistics, which refuse a checkpoint saved with other `settings`.

    `is_new` says that a checkpoint of an earlier release lacks them.
    """
    statistics, values = RunningMeanStd(shape, name), np.array(list(settings.values()), float)
    check = functools.partial(_check_settings, settings, statistics.count)
    statistics._settings = untrained(values, f"{name}.settings", True, check=check)
    statistics._is_new = is_new
    return statistics


def _check_finite(name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {values}. Load an earlier checkpoint.")


def _check_not_negative(name: str, values: Array) -> None:
    _check_finite(name, values)
    if (values < 0).any():
        raise ValueError(f"{name} cannot be negative, got {values}. Load an earlier checkpoint.")


def _check_settings(own: dict[str, float], count: Parameter, name: str, values: Array) -> None:
    saved = dict(zip(own, values.tolist(), strict=True))
    # A warm-up that is over makes no difference. The count is loaded first.
    if "warmup" in own and count.asnumpy() > max(own["warmup"], saved["warmup"]):
        del saved["warmup"]
    for key, value in saved.items():
        if not np.isclose(value, own[key], rtol=1e-6, atol=0):
            raise ValueError(
                f"{name} was saved by a normaliser with {key}={value:g}, and this one has "
                f"{key}={own[key]:g}. Build it with the arguments that it was trained with."
            )


def loading_whole(
    statistics: Sequence[RunningMeanStd], visited: Any, walk: Iterator[Any]
) -> Iterator[Any]:
    """Pass on a walk over cells, during which all of these statistics may be set, or none.

    MindSpore loads a checkpoint in such a walk, and only warns of the names that it lacks.
    """
    unvisited = [each for each in statistics if each not in (visited or ())]
    parameters = [x for each in unvisited for x in _all_parameters(each)]
    marks, refusals = {id(x): x.replaced for x in parameters}, sum(x.refusals for x in parameters)

    def was_set(parameter: Parameter) -> bool:
        return parameter.replaced is not marks[id(parameter)]

    def put_back() -> None:
        for parameter in filter(was_set, parameters):
            parameter.put_back()
            parameter.replaced = marks[id(parameter)]

    try:
        yield from walk
    except GeneratorExit:  # An error in the loader's loop ends the walk.
        if sum(x.refusals for x in parameters) != refusals:
            put_back()
        raise
    except _PartlyLoaded:
        put_back()
        raise
    if not any(map(was_set, parameters)):
        return
    # Format 1 has no settings, nothing missed, and no statistics of the parts that it left raw.
    left_raw = [x for x in unvisited if x._is_new and not was_set(x.count)]
    needed = [x for each in unvisited if each not in left_raw for x in parameters_of(each)[:3]]
    if missing := [parameter.name for parameter in needed if not was_set(parameter)]:
        put_back()
        raise _PartlyLoaded(
            f"The checkpoint has only some of a normaliser's statistics, and lacks {missing}. None "
            "of them was loaded. Load one that was saved with the whole normaliser, or leave all "
            "its Parameters out."
        )
    for each in unvisited:
        if each in left_raw:
            for parameter, values in zip(parameters_of(each), Moments.of_nothing(()), strict=True):
                parameter.set_data(values)
            each.freeze()
        elif not was_set(each.missed):
            each.missed.set_data(0)


def _all_parameters(statistics: RunningMeanStd) -> list[Parameter]:
    settings = [statistics._settings] if hasattr(statistics, "_settings") else []
    return [*parameters_of(statistics), *settings]


class _PartlyLoaded(ValueError):
    pass


def standardized(statistics: RunningMeanStd, x: Tensor, dtype: Any) -> Tensor:
    """Return `x` in standard units, as float32 or float64. Float64 arithmetic runs on the CPU."""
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
    """Return the mean and the standard deviation as float64 tensors."""
    if compiling():
        after_all_before()
        mean = on_cpu.add_to_parameter(statistics.mean, _ZERO)
        spread = on_cpu.sqrt(on_cpu.add_to_parameter(statistics.var, _EPSILON))
        return ops.stop_gradient(mean), ops.stop_gradient(spread)
    moments = _moments(statistics)
    return Tensor(np.array(moments.mean)), Tensor(np.array(moments.spread()))


def _in_float32(statistics: RunningMeanStd) -> Tensors:
    """Return float32 tensors: the rounded mean, what rounding left of it, and the deviation."""
    if compiling():
        mean, spread = _in_float64(statistics)
        rounded = on_cpu.cast(mean, ms.float32)
        rest = on_cpu.subtract(mean, on_cpu.cast(rounded, ms.float64))
        return rounded, on_cpu.cast(rest, ms.float32), on_cpu.cast(spread, ms.float32)
    # Eagerly, one operator costs more than all of this.
    moments = _moments(statistics)
    parts = moments.mean, moments.mean - moments.mean.astype(np.float32), moments.spread()
    return tuple([Tensor.from_numpy(np.array(part, np.float32)) for part in parts])


def _moments(statistics: RunningMeanStd) -> Moments:
    wait_for_graphs()
    return Moments(*[parameter.asnumpy() for parameter in parameters_of(statistics)])


class _Updater:
    def __init__(self, shape: Shape) -> None:
        self._shape, self.switch = shape, Switch()

    def check(self, x: Any) -> None:
        shape, came = self._shape, np.shape(x)
        if len(came) < len(shape) or came[len(came) - len(shape) :] != shape:
            raise ValueError(f"x must end in the feature shape {shape}, got {came}.")

    def update(self, values: Values, x: Any) -> tuple[None, Values]:
        self.check(x)
        return None, values if self.switch.is_frozen else Moments(*values).merged(np.asarray(x))
