"""Parameters that keep their memory, so that the host and compiled graphs go on seeing them."""

from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.core.nests import Array


class _LoadsInPlace:
    """A checkpoint would give it new memory, while compiled graphs went on using the old."""

    def set_data(self: Any, data: Any, slice_shape: bool = False) -> Any:
        if self.has_init or not isinstance(data, Tensor) or data.shape != self.shape:
            return super().set_data(data, slice_shape)  # type: ignore[misc]
        ops.assign(self, data.astype(self.dtype))
        return self


class _Pinned:
    """A Parameter that keeps its memory, of which `array` is the host's view.

    Loading would give it new memory, which neither the host nor a compiled graph would see.
    """

    param_info: Any
    array: Array
    keeps_name: bool

    @property
    def name(self) -> str:
        return self.param_info.name

    @name.setter
    def name(self, name: str) -> None:
        if not self.keeps_name:
            self.param_info.name = name

    def set_data(self, data: Any, slice_shape: bool = False) -> "_Pinned":
        wait_for_graphs()
        values = to_numpy(data)
        if np.shape(values) not in ((), self.array.shape):
            raise ValueError(f"{self.name} has shape {self.array.shape}, got {np.shape(values)}.")
        self.array[...] = values
        return self

    assign_value = set_data

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        wait_for_graphs()
        # A copy lets a parent Cell rename it, since a graph refuses two Parameters of one name.
        return pinned, (self.array.copy(), self.name)

    def __deepcopy__(self, memo: Any) -> Parameter:
        build, arguments = self.__reduce_ex__(None)
        return build(*arguments)


def pinned(value: Array, name: str, keeps_name: bool = False) -> Parameter:
    """With `keeps_name`, a checkpoint finds it under that name whatever Cell holds it."""
    parameter = Parameter(Tensor(value), name, requires_grad=False)
    _mix_in(_Pinned, parameter)
    parameter.array, parameter.keeps_name = parameter.asnumpy(), keeps_name
    return parameter


def load_in_place(parameter: Parameter) -> None:
    if not isinstance(parameter, (_LoadsInPlace, _Pinned)):
        _mix_in(_LoadsInPlace, parameter)


def _mix_in(behaviour: type, parameter: Parameter) -> None:
    # Parameter's constructor ignores subclasses, and builds a class of its own.
    parameter.__class__ = type("Parameter", (behaviour, type(parameter)), {})
