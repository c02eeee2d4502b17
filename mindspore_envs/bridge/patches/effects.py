"""One order for all of a graph's side effects."""

import functools
import gc
from typing import Any

from mindspore import ops

_IO, _MEMORY = "side_effect_io", "side_effect_mem"
# These stand for what the compiler leaves to Python, and it builds most of them by itself.
_FALLBACKS = ("PyExecute", "PyInterpret")


def order_io_as_memory() -> None:
    """From now on, order each operator with an I/O effect like the reads and writes of Parameters.

    MindSpore has one order for memory and another for I/O. A dict that leaves a function with both
    is left to Python, and what is computed from it keeps the first call's values. Every host call
    is a memory effect and many return dicts, so one `print` or summary near them would be enough.
    """
    add_attribute = ops.Primitive.add_prim_attr

    # Every operator declares its effect by this method, a user's own too.
    @functools.wraps(add_attribute)
    def add_prim_attr(self: Any, name: str, value: Any) -> Any:
        if name == _IO and value and self.name not in _FALLBACKS:
            add_attribute(self, _IO, False)
            return add_attribute(self, _MEMORY, True)
        return add_attribute(self, name, value)

    ops.Primitive.add_prim_attr = add_prim_attr
    for operator in gc.get_objects():
        if issubclass(type(operator), ops.Primitive) and vars(operator).get(_IO):
            operator.add_prim_attr(_IO, True)
