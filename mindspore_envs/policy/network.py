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
    """An ONNX file that takes exactly `rows` rows.

    `inputs` and `outputs` are examples of one row. Its weights are inputs too, except `constants`,
    which ONNX Runtime rearranges for speed when it loads the file.
    """

    file: bytes
    rows: int
    inputs: list[Array]
    outputs: list[Array]
    constants: list[str]


def onnx_runtime() -> Any:
    # Its Linux builds report to Microsoft unless this is set before they are loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", "host")


class Network:
    """`run` reads `inputs` as they then are, and overwrites `outputs`.

    It has `size` rows. If the model takes more, the rest are zeros that nobody sees. Call
    `take_weights` first, and whenever the arrays in `weights` have changed.
    """

    def __init__(self, model: Model, weights: Sequence[Array], size: int, cores: int = 1) -> None:
        self._model = model
        work = model.rows * sum(weight.size for weight in weights)
        self._threads = cores if work > _WORK_FOR_THREADS else 1
        inputs, self._outputs = (
            [np.zeros((model.rows, *row.shape), row.dtype) for row in rows]
            for rows in (model.inputs, model.outputs)
        )
        self._arrays = {input_name(at): array for at, array in enumerate(inputs)}
        self._arrays |= {weight_name(at): array for at, array in enumerate(weights)}
        self.inputs = [array[:size] for array in inputs]
        self.outputs = [array[:size] for array in self._outputs]
        self._open()

    def take_weights(self) -> None:
        if self._model.constants:
            self._open()

    def _open(self) -> None:
        runtime, constants = onnx_runtime(), self._model.constants
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised as well as logged.
        options.intra_op_num_threads = self._threads
        # Between runs the cores belong to the simulator.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        values = [runtime.OrtValue.ortvalue_from_numpy(self._arrays[name]) for name in constants]
        if constants:
            options.add_external_initializers(constants, values)
        session = runtime.InferenceSession(self._model.file, options, ["CPUExecutionProvider"])
        binding, written = session.io_binding(), dict(self._arrays)
        for node in session.get_inputs():
            binding.bind_input(node.name, *_described(self._arrays[node.name]))
        # ONNX Runtime writes no output that is an input as it came, and a repeated one only once.
        copies = []
        for node, array in zip(session.get_outputs(), self._outputs, strict=True):
            if written.setdefault(node.name, array) is array:
                binding.bind_output(node.name, *_described(array))
            else:
                copies.append((array, written[node.name]))
        self._opened = session, binding, copies

    def run(self) -> None:
        session, binding, copies = self._opened
        session.run_with_iobinding(binding)
        for output, source in copies:
            output[...] = source


def _described(array: Array) -> tuple[Any, ...]:
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data
