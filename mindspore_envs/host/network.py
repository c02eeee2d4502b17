"""An exported network under ONNX Runtime, with its inputs and outputs in fixed arrays."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array

# Below this many multiplications a step, waking other threads costs more than they save.
_WORK_FOR_THREADS = 2_000_000


def input_name(index: int) -> str:
    return f"input{index}"


def weight_name(index: int) -> str:
    return f"weight{index}"


@dataclasses.dataclass
class Model:
    """An ONNX file that takes exactly `rows` rows. Its weights are inputs too.

    `inputs` and `outputs` are examples of one row.
    """

    file: bytes
    rows: int
    inputs: list[Array]
    outputs: list[Array]


def onnx_runtime() -> Any:
    # Its Linux builds report to Microsoft unless this is set before they are loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", "host")


class Network:
    """`run` reads `inputs` and `weights` as they then are, and overwrites `outputs`.

    It has `size` rows. If the model takes more, the rest are zeros that nobody sees.
    """

    def __init__(self, model: Model, weights: Sequence[Array], size: int, cores: int = 1) -> None:
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised as well as logged.
        work = model.rows * sum(weight.size for weight in weights)
        options.intra_op_num_threads = cores if work > _WORK_FOR_THREADS else 1
        # Between runs the cores belong to the simulator.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = runtime.InferenceSession(model.file, options, ["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        inputs, outputs = (
            [np.zeros((model.rows, *row.shape), row.dtype) for row in rows]
            for rows in (model.inputs, model.outputs)
        )
        self._arrays = {input_name(at): array for at, array in enumerate(inputs)}
        self._arrays |= {weight_name(at): array for at, array in enumerate(weights)}
        for node in self._session.get_inputs():
            self._binding.bind_input(node.name, *_described(self._arrays[node.name]))
        names = [node.name for node in self._session.get_outputs()]
        # A tensor that the network returns twice has one name.
        by_name = dict(zip(names, outputs, strict=True))
        # ONNX Runtime does not write an output that is an input as it came.
        self._passed = [
            (by_name[name], self._arrays[name]) for name in by_name.keys() & self._arrays
        ]
        for name in by_name.keys() - self._arrays:
            self._binding.bind_output(name, *_described(by_name[name]))
        self.inputs = [array[:size] for array in inputs]
        self.outputs = [by_name[name][:size] for name in names]

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)
        for output, given in self._passed:
            output[...] = given


def _described(array: Array) -> tuple[Any, ...]:
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data
