"""Operators that run on the CPU whatever the device target is, as `ops.PyFunc` does.

They are for float64, which accelerators lack or run slowly, and for the state of host functions.
MindSpore moves a Parameter to the device of whatever uses it, so that state stays on the host.
"""

from mindspore import Parameter, Tensor, ops

from mindspore_envs.bridge.runtime import is_forked
from mindspore_envs.core.nests import Array

assign = ops.Assign().set_device("CPU")
cast = ops.Cast().set_device("CPU")
add = ops.Add().set_device("CPU")
subtract = ops.Sub().set_device("CPU")
multiply = ops.Mul().set_device("CPU")
divide = ops.Div().set_device("CPU")
minimum = ops.Minimum().set_device("CPU")
maximum = ops.Maximum().set_device("CPU")
rounded = ops.Round().set_device("CPU")
sqrt = ops.Sqrt().set_device("CPU")

# Of a Parameter that a plain operator reads and the same graph assigns later, MindSpore first takes
# a copy, on the device and through float32. An operator with a side effect is given it as it is.
add_to_parameter = ops.Add().set_device("CPU").add_prim_attr("side_effect_mem", True)
parameter_exceeds = ops.Greater().set_device("CPU").add_prim_attr("side_effect_mem", True)


def write(parameter: Parameter, values: Array) -> None:
    """Assign values to a Parameter from Python, in a way that also works in a forked child."""
    if is_forked():
        parameter.asnumpy()[...] = values
    else:
        assign(parameter, Tensor.from_numpy(values))
