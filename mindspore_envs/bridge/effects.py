"""Keeping all side effects of a graph in one order."""

import functools
import gc
from typing import Any

from mindspore import ops

_ORDERED_AS_IO = (ops.Print, ops.PyFunc)


@functools.cache
def order_io_as_memory() -> None:
    """From now on, order `print` and `ops.PyFunc` like the reads and writes of Parameters.

    MindSpore has one order for memory and another for I/O. A dict that leaves a function with both
    is left to Python, and what is computed from it keeps the first call's values. Every host call
    is a memory effect and many return dicts, so one `print` near them would be enough.
    """
    for operator_class in _ORDERED_AS_IO:
        _reorder_new_instances(operator_class)
    for operator in gc.get_objects():
        if type(operator) in _ORDERED_AS_IO:
            _reorder(operator)


def _reorder_new_instances(operator_class: Any) -> None:
    initialize = operator_class.__init__

    @functools.wraps(initialize)
    def initialize_and_reorder(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        _reorder(self)

    operator_class.__init__ = initialize_and_reorder


def _reorder(operator: Any) -> None:
    if operator.attrs.get("side_effect_io"):
        operator.add_prim_attr("side_effect_io", False)
        operator.add_prim_attr("side_effect_mem", True)
