"""Parameters whose memory the host reads and writes in place."""

from typing import Any

from mindspore import Parameter, Tensor

from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.core.nests import Array


class _Pinned:
    """A Parameter that keeps its name and its memory, of which the host holds a view.

    A parent Cell would rename it, and a checkpoint then miss it. Loading would give it new memory,
    which neither the host nor a compiled graph would see.
    """

    param_info: Any
    asnumpy: Any

    @property
    def name(self) -> str:
        return self.param_info.name

    @name.setter
    def name(self, name: str) -> None:
        pass

    def set_data(self, data: Any, slice_shape: bool = False) -> "_Pinned":
        self.asnumpy()[...] = to_numpy(data)
        return self

    assign_value = set_data


def pinned(value: Array, name: str) -> Parameter:
    parameter = Parameter(Tensor(value), name, requires_grad=False)
    # Parameter's constructor ignores subclasses, and builds a class of its own.
    parameter.__class__ = type("Parameter", (_Pinned, type(parameter)), {})
    return parameter
