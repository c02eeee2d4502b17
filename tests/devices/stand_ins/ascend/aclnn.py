"""How an aclnn kernel is called: once to plan it, with its arguments, and then to run the plan."""

import numpy as np

from tests.devices.stand_ins import host
from tests.devices.stand_ins.ascend.aclnn_kernels import KERNELS
from tests.devices.stand_ins.ascend.values import Tensor, held, hold
from tests.devices.stand_ins.calls import Functions, kinds_of, pointer, size

FUNCTIONS = Functions()


def _arrays(value):
    if isinstance(value, list):
        return [each.array() for each in value]
    return value.array() if isinstance(value, Tensor) else value


def _planner(name, kernel):
    kinds = kinds_of(kernel.function)

    def plan(call):
        arguments = [kind(call) for kind in kinds]
        outputs = [held(call) for _ in range(kernel.outputs)] or arguments[:1]
        for kind in kernel.then:
            kind(call)
        host.write_value(pointer(call), 0)  # The size of the workspace.
        host.write_value(pointer(call), hold((name, kernel.function, arguments, outputs)))

    return plan


@FUNCTIONS.serves(*[f"aclnn{name}" for name in KERNELS])
def run(_workspace: pointer, _size: size, plan: held):
    name, function, arguments, outputs = plan
    try:
        results = function(*map(_arrays, arguments))
        if isinstance(outputs[0], list):
            outputs = outputs[0]
        elif len(outputs) == 1:
            results = [results]
        for output, result in zip(outputs, results, strict=True):
            output.array()[...] = np.reshape(result, output.shape)
    except Exception as error:
        raise RuntimeError(f"aclnn{name} failed on {arguments}.") from error


FUNCTIONS |= {f"aclnn{name}GetWorkspaceSize": _planner(name, KERNELS[name]) for name in KERNELS}
