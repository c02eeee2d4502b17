"""An exported network under ONNX Runtime, with its inputs and outputs in fixed arrays."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape

# Below this many multiplications a step, waking other threads costs more than they save.
_WORK_FOR_THREADS = 2_000_000
# The level of logging at which ONNX Runtime is silent. Its errors are raised as well as logged.
QUIET = 4
# ONNX Runtime's threads must not spin between runs, when the simulator needs the cores.
SESSION_SETTINGS = {"session.force_spinning_stop": "1"}
# A function that opens an ONNX file. It takes the file, a number of threads, arrays by name, and
# the names of those that are constants. It returns a function that runs the file on those arrays.
Opener = Callable[[bytes, int, Mapping[str, Array], Sequence[str]], Callable[[], None]]


def input_name(index: int) -> str:
    return f"input{index}"


def output_name(index: int) -> str:
    return f"output{index}"


def weight_name(index: int) -> str:
    return f"weight{index}"


class Port(NamedTuple):
    """An input or an output of an ONNX file: its shape there, and one instance's share of it."""

    shape: Shape
    row: Array


@dataclasses.dataclass
class Model:
    """ONNX files that take exactly `rows` rows, and share the arrays of their ports by name.

    Attributes:
        weights: The names of the inputs that are the same for all rows, in order.
        constants: Those of them that ONNX Runtime rearranges for speed when it loads the last file.
        aliases: The outputs that are left out because they equal another, and that one's name.
    """

    files: list[bytes]
    rows: int
    ports: dict[str, Port]
    weights: list[str]
    constants: list[str] = dataclasses.field(default_factory=list)
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)


def onnx_runtime() -> Any:
    # Its Linux builds report to Microsoft unless this is set before they are loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", "host")


def session_of(file: bytes, threads: int = 1, constants: Mapping[str, Array] | None = None) -> Any:
    """Open an ONNX file in ONNX Runtime. `constants` fill in its external initialisers."""
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = QUIET
    options.intra_op_num_threads = threads
    for key, value in SESSION_SETTINGS.items():
        options.add_session_config_entry(key, value)
    values = [runtime.OrtValue.ortvalue_from_numpy(array) for array in (constants or {}).values()]
    if constants:
        options.add_external_initializers(list(constants), values)
    return runtime.InferenceSession(file, options, ["CPUExecutionProvider"])


def open_bound(
    file: bytes, threads: int, arrays: Mapping[str, Array], constants: Sequence[str]
) -> Callable[[], None]:
    """Open a file on fixed arrays, through ONNX Runtime's Python API. This is an `Opener`."""
    session = session_of(file, threads, {name: arrays[name] for name in constants})
    binding = session.io_binding()
    for node in session.get_inputs():
        binding.bind_input(node.name, *_described(arrays[node.name]))
    for node in session.get_outputs():
        binding.bind_output(node.name, *_described(arrays[node.name]))
    return functools.partial(session.run_with_iobinding, binding)


class Network:
    """A `Model` that is ready to run. Each of `runs` reads and writes `arrays`, for one file.

    The arrays have `size` rows. If the model takes more, the rest are zeros that nobody sees. Call
    `take_weights` first, and whenever the arrays in `weights` have changed.
    """

    def __init__(
        self,
        model: Model,
        weights: Sequence[Array],
        size: int,
        cores: int = 1,
        opener: Opener = open_bound,
    ) -> None:
        self._model, self._opener = model, opener
        work = model.rows * sum(weight.size for weight in weights)
        self._threads = cores if work > _WORK_FOR_THREADS else 1
        whole = {
            name: np.zeros((model.rows, *port.row.shape), port.row.dtype)
            for name, port in model.ports.items()
            if name not in model.aliases
        }
        self._bound = {name: x.reshape(model.ports[name].shape) for name, x in whole.items()}
        self._bound |= dict(zip(model.weights, weights, strict=True))
        for name, other in model.aliases.items():
            whole[name] = whole[other].reshape(model.rows, *model.ports[name].row.shape)
        self.arrays = {name: array[:size] for name, array in whole.items()}
        self.runs = [self._opened(file, []) for file in model.files[:-1]]
        self.runs.append(self._opened(model.files[-1], model.constants))

    def take_weights(self) -> bool:
        """Reopen the last file if it holds weights as constants, and return whether it did."""
        if self._model.constants:
            self.runs[-1] = self._opened(self._model.files[-1], self._model.constants)
        return bool(self._model.constants)

    def _opened(self, file: bytes, constants: list[str]) -> Callable[[], None]:
        return self._opener(file, self._threads, self._bound, constants)


def _described(array: Array) -> tuple[Any, ...]:
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data
