"""What it takes to run users' own `Environment` cells as the instances of a batch."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops
from mindspore.ops.operations._pyfunc_registry import get_pyfunc

from mindspore_envs.bridge.inline import Values, current, tokens_for
from mindspore_envs.bridge.patches.internals import PIPELINE, restore_pipeline, wrap_method
from mindspore_envs.bridge.tensors import NP_DTYPES, to_numpy
from mindspore_envs.core.nests import Array, Nest

# A PyFunc that declares no outputs gives this.
_NO_OUTPUT = (np.zeros(1, np.int32),)
_Form = tuple[tuple[int, ...], np.dtype[Any]]


def run_graphs_unqueued() -> None:
    """From now on, `ms.jit` waits for its graph as GRAPH_MODE does, so callbacks can use tensors.

    Otherwise a graph takes its turn in the queue of eager operators, and those that its callback
    adds to that queue would wait for it for ever.
    """
    for method in ("__init__", "__call__"):
        wrap_method("_JitExecutor", method, _unqueued)


def _unqueued(launch: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(launch)
    def launch_and_wait(*args: Any, **kwargs: Any) -> Any:
        os.putenv(PIPELINE, "0")
        try:
            return launch(*args, **kwargs)
        finally:
            restore_pipeline()

    return launch_and_wait


def settle_worker() -> None:
    """Keep a worker off the trainer's accelerator, and spare it a millisecond for each read."""
    ms.set_device("CPU")
    ms.runtime.launch_blocking()


def check_raw_operators() -> None:
    """From now on, an `ops.PyFunc` that an instance calls goes to its function, and is checked."""
    launch = ops.PyFunc.__call__

    def call(self: Any, *arguments: Any) -> Any:
        values = current.values
        if values is None:
            return launch(self, *arguments)
        if (direct := vars(self).get("direct_call")) is None:
            direct = self.direct_call = _DirectCall(self)
        if values is Values.TOKENS:
            return direct.tokens(arguments)
        if values is Values.ARRAYS:
            return direct.arrays(arguments)
        return tuple(map(Tensor.from_numpy, direct.arrays(tuple(map(to_numpy, arguments)))))

    ops.PyFunc.__call__ = call


class _DirectCall:
    """Calls a PyFunc's function without MindSpore, and checks its declared shapes and dtypes."""

    def __init__(self, operator: Any) -> None:
        self._function = get_pyfunc(operator.fn_id)
        if self._function is None:
            raise ValueError(
                "A PyFunc cannot pass between processes. Build it in the environment's __init__, "
                "and give make the class."
            )
        self._name = f"The PyFunc of {getattr(self._function, '__qualname__', self._function)}"
        self._inputs = _forms(operator.in_shapes, operator.in_types)
        self._outputs = _forms(operator.out_shapes, operator.out_types)

    def tokens(self, arguments: tuple[Any, ...]) -> Nest:
        return tokens_for((None,) * len(self._outputs or _NO_OUTPUT), arguments)

    def arrays(self, arguments: tuple[Any, ...]) -> tuple[Array, ...]:
        if len(arguments) != len(self._inputs):
            raise TypeError(
                f"{self._name} declares {len(self._inputs)} inputs, and is given {len(arguments)}."
            )
        inputs = []
        for index, form in enumerate(self._inputs):
            array = np.array(arguments[index])
            if (array.shape, array.dtype) != form:
                array = self._fitted(array, form, f"input {index}", "is given")
            inputs.append(array if array.ndim else array.item())  # As MindSpore passes them.
        results = self._function(*inputs)
        if not self._outputs:
            return _NO_OUTPUT
        results = results if isinstance(results, tuple) else (results,)
        if len(results) != len(self._outputs):
            raise TypeError(
                f"{self._name} declares {len(self._outputs)} outputs, and its function gives "
                f"{len(results)}. Return a tuple with an item for each."
            )
        outputs = []
        for index, form in enumerate(self._outputs):
            result = results[index]
            # MindSpore converts a lone number to the declared dtype, and takes an array's bytes.
            is_number = isinstance(result, (float, int, np.generic))
            is_converted = is_number and (form[1].kind == "f" or result == form[1].type(result))
            array = np.array(result, form[1] if is_converted else None, order="C")
            if (array.shape, array.dtype) != form:
                array = self._fitted(array, form, f"output {index}", "its function gives")
            outputs.append(array)
        return tuple(outputs)

    def _fitted(self, array: Array, form: _Form, port: str, verb: str) -> Array:
        """Return the array if it has the declared shape and dtype, or else raise `TypeError`.

        One number fits any shape that holds one, and any length fits a negative one.
        """
        shape, dtype = form
        if array.dtype == dtype:
            if array.size == 1 and math.prod(map(abs, shape)) == 1:
                return array.reshape((1,) * len(shape))
            pairs = zip(shape, array.shape, strict=False)
            if array.ndim == len(shape) and all(one < 0 or one == other for one, other in pairs):
                return array
        raise TypeError(
            f"{self._name} declares {port} as {dtype} of shape {shape}, and {verb} {array.dtype} "
            f"of shape {array.shape}. MindSpore would take those bytes as they are. Make the two "
            "agree, or use a HostOperator, which converts values."
        )


def _forms(shapes: Any, dtypes: Any) -> list[_Form]:
    return [(tuple(x), NP_DTYPES[str(dtype)]) for x, dtype in zip(shapes, dtypes, strict=False)]
