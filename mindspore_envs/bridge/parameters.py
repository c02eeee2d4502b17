"""Parameters that load by assignment, so that compiled graphs go on seeing them."""

from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.patches import for_host_state_on_a_device, for_weights
from mindspore_envs.bridge.patches.host_state import keep_on_host
from mindspore_envs.bridge.patches.loading import keep_memory
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.bridge.tensors import NP_DTYPES, to_numpy
from mindspore_envs.core.nests import Array


class _Untrained:
    """A Parameter of the library's own. It takes a number or an array too, and keeps its shape."""

    param_info: Any
    keeps_name: bool
    on_host: bool
    # What it was built with, or last set to. Assignments in a graph do not count.
    given: Array
    # What the last `set_data` replaced: its values, and `given`.
    replaced: tuple[Array, Array] | None = None
    # It is given the name and the new values, and raises `ValueError` to refuse them.
    check: Callable[[str, Array], None] | None = None
    refusals = 0

    @property
    def name(self) -> str:
        return self.param_info.name

    @name.setter
    def name(self, name: str) -> None:
        if not self.keeps_name:
            self.param_info.name = name

    def set_data(self: Any, data: Any, slice_shape: bool = False) -> Any:
        wait_for_graphs()
        values = to_numpy(data)
        try:
            if np.shape(values) not in ((), self.shape):
                raise ValueError(f"{self.name} has shape {self.shape}, got {np.shape(values)}.")
            values = np.full(self.shape, values, NP_DTYPES[str(self.dtype)])
            if self.check:
                self.check(self.name, values)
        except ValueError:
            self.refusals += 1
            raise
        self.replaced, self.given = (self.asnumpy().copy(), self.given), values
        self._write(self.given)
        return self

    assign_value = set_data

    def put_back(self: Any) -> None:
        """Undo the last `set_data`."""
        values, self.given = self.replaced
        self._write(values)

    def _write(self, values: Array) -> None:
        """Write values on the Parameter's own device, so that it stays where its graphs use it."""
        if self.on_host:
            on_cpu.write(self, np.array(values))
        else:
            ops.assign(self, Tensor(values))

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        # A copy lets a parent Cell rename it, since a graph refuses two Parameters of one name.
        return untrained, (self.asnumpy().copy(), self.name, False, self.on_host, self.check)

    def __deepcopy__(self, memo: Any) -> Parameter:
        build, arguments = self.__reduce_ex__(None)
        return build(*arguments)


def untrained(
    value: Array,
    name: str,
    keeps_name: bool = False,
    on_host: bool = True,
    check: Callable[[str, Array], None] | None = None,
) -> Parameter:
    """Build a Parameter that is not trained. Without `on_host`, it lies on the device.

    With `keeps_name`, a checkpoint finds it under that name whatever Cell holds it. `check` sees
    the name and every value that is loaded, and may raise `ValueError`.
    """
    parameter = Parameter(Tensor(value), name, requires_grad=False)
    # Parameter's constructor ignores subclasses, and builds a class of its own.
    parameter.__class__ = type("Parameter", (_Untrained, type(parameter)), {})
    keep_memory(parameter)
    parameter.keeps_name, parameter.on_host, parameter.given = keeps_name, on_host, value
    parameter.check = check
    if on_host and ms.get_context("device_target") != "CPU":
        for_host_state_on_a_device()
        keep_on_host(parameter)
    return parameter


def is_untrained(parameter: Parameter) -> bool:
    """Whether `untrained` made it."""
    return isinstance(parameter, _Untrained)


def load_in_place(parameter: Parameter) -> None:
    """Make a Parameter load into its present memory, which compiled graphs go on using."""
    for_weights()
    keep_memory(parameter)
