"""Making sure that an exported network is the user's, and stays so."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge import on_cpu
from mindspore_envs.bridge.export.flat import FlatNetwork, cells_of, export, keeping_modes
from mindspore_envs.bridge.export.network_values import NetworkValues
from mindspore_envs.bridge.export.onnx_edits import edited, onnx_package
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import Model, Network, onnx_runtime, weight_name

# As a share of an output's largest value, or of 1. MindSpore's own tanh is out by up to 1e-4.
_TOLERANCE = 3e-4
# By default, Ascend and CUDA keep only about 11 bits of a convolution's float32 operands.
_ACCELERATOR_TOLERANCE = 1e-2
# A large network runs twice as fast with its weights as constants, which takes a few runs' time at
# the start of each rollout.
_WEIGHTS_FOR_CONSTANTS, _STEPS_FOR_CONSTANTS = 200_000, 16
_IN_EVALUATION = (
    "If a layer such as Dropout or BatchNorm is the cause, call set_train(False) on it."
)
Examples = Callable[[int], list[Array]]


def refusal(cause: str) -> ValueError:
    return ValueError(
        f'inference="host" cannot be used: {cause} Use inference="graph", which runs any policy.'
    )


@contextlib.contextmanager
def on_trial(weights: Sequence[Parameter]) -> Iterator[None]:
    """Whatever happens to these Parameters is undone."""
    wait_for_graphs()
    values = _values_of(weights)
    try:
        yield
    finally:
        _assign(weights, values)


def _values_of(weights: Sequence[Parameter]) -> list[Array]:
    return [weight.asnumpy().copy() for weight in weights]


def _assign(weights: Sequence[Parameter], values: Sequence[Array]) -> None:
    for weight, value in zip(weights, values, strict=True):
        (on_cpu.assign if value.dtype == np.float64 else ops.assign)(weight, Tensor(value))
    wait_for_graphs()


class Use(NamedTuple):
    """The export is to run `num_steps` times a rollout, on `rows` of a batch's `size` rows."""

    rows: int
    size: int
    num_steps: int
    mindspores_tanh: bool


class CheckedExport:
    """Exports a network, or refuses. Build it `on_trial`."""

    def __init__(
        self, flat: FlatNetwork, weights: list[Parameter], examples: Examples, use: Use
    ) -> None:
        onnx_runtime()  # A missing package is not the network's fault.
        onnx_package()
        self._use, rows, size = use, use.rows, use.size
        self._flat, self._weights, self._rng = flat, weights, np.random.default_rng(0)
        self._across_kernels = tolerance_across_kernels()
        inputs = examples(rows)
        self._shuffle_weights()
        outputs = flat.on_arrays(inputs)
        if not agree(outputs, flat.on_arrays(inputs)):
            raise refusal(f"the network is random, or changes as it runs. {_IN_EVALUATION}")
        # A network that is only ever given the whole batch need take no other number of rows.
        self._check_rows(inputs, outputs, examples(rows + (rows < size or rows == 1)))
        self.model = self._exported(inputs, outputs)
        self._compare(inputs)
        self._shuffle_weights()
        self._inputs = examples(rows)
        self._compare(self._inputs)
        self._trial_weights, self._outputs = _values_of(weights), flat.on_arrays(self._inputs)
        self._sensitive = self._cells_whose_mode_matters(inputs)
        for cell in self._sensitive:
            # A compiled rollout can return before it has run, and must see the mode at its call.
            vars(cell)["add_flags"] = functools.partial(_add_flags_after_graphs, cell)
        self._values = NetworkValues(flat.network)

    def check_values(self) -> None:
        """A Python value may have changed as long as the network's numbers have not.

        This is for each eager call and each compilation, after which a graph holds them fixed too.
        """
        self.check_mode()
        if not (name := self._values.first_change()):
            return
        held = {id(weight) for weight in self._weights}
        if any(id(weight) not in held for weight in self._flat.get_parameters()):
            raise _changed(name)
        with on_trial(self._weights):
            _assign(self._weights, self._trial_weights)
            if not agree(self._outputs, self._flat.on_arrays(self._inputs)):
                raise _changed(name)
        self._values = NetworkValues(self._flat.network)

    def check_mode(self) -> None:
        for cell in self._sensitive:
            if cell.training:
                raise refusal(
                    f"the network's {type(cell).__name__} is now in training mode, and was "
                    "exported outside it. Call set_train(False) before each rollout."
                )

    def _shuffle_weights(self) -> None:
        """A zero or a tiny weight would hide all that comes before it."""
        _assign(self._weights, [self._shuffled(weight) for weight in self._weights])

    def _shuffled(self, weight: Parameter) -> Array:
        value = weight.asnumpy()
        if value.dtype.kind != "f":
            return value
        noise = self._rng.normal(0, 0.7 / math.sqrt(math.prod(value.shape[1:])), value.shape)
        if value.ndim < 2 and (value > 0).all():  # It may be a variance, or a divisor.
            noise = np.abs(noise) + 0.5
        # Large trained weights would magnify rounding. Others, such as a count, keep their scale.
        return np.asarray(noise if weight.requires_grad else value + noise, value.dtype)

    def _check_rows(self, inputs: list[Array], outputs: list[Array], others: list[Array]) -> None:
        """Some rows must give the same in other places, and in other company."""
        rows, shared = len(inputs[0]), (len(inputs[0]) + 1) // 2
        for other, array in zip(others, inputs, strict=True):
            other[-shared:] = array[:shared]
        again = self._flat.on_arrays(others)
        has_rows = all(
            (first.shape[:1], second.shape[:1]) == ((rows,), (len(others[0]),))
            for first, second in zip(outputs, again, strict=True)
        )
        if not has_rows:
            raise refusal("each tensor that the network returns must have a row for each instance.")
        before, after = [each[:shared] for each in outputs], [each[-shared:] for each in again]
        if not agree(before, after, self._across_kernels):
            raise refusal(
                "the network mixes rows, so its output for one instance depends on the others. "
                + _IN_EVALUATION
            )

    def _exported(self, inputs: list[Array], outputs: list[Array]) -> Model:
        is_large = sum(weight.size for weight in self._weights) > _WEIGHTS_FOR_CONSTANTS
        count = (
            len(self._weights) if is_large and self._use.num_steps >= _STEPS_FOR_CONSTANTS else 0
        )
        with blaming_the_export("ONNX", refusal):
            file = export(self._flat, inputs, self._weights)
            names = [weight_name(index) for index in range(count)]
            file, constants = edited(file, self._use.mindspores_tanh, names)
        rows = [[np.array(array[0]) for array in arrays] for arrays in (inputs, outputs)]
        return Model(file, len(inputs[0]), rows[0], rows[1], constants)

    def _compare(self, inputs: list[Array]) -> None:
        with blaming_the_export("ONNX", refusal):
            network = Network(self.model, _values_of(self._weights), self.model.rows)
            for array, value in zip(network.inputs, inputs, strict=True):
                array[...] = value
            network.run()
        if not agree(self._flat.on_arrays(inputs), network.outputs, self._across_kernels):
            raise refusal(
                f"the network's ONNX export gives other numbers than the network. {_IN_EVALUATION}"
            )

    def _cells_whose_mode_matters(self, inputs: list[Array]) -> list[nn.Cell]:
        cells = cells_of(self._flat.network)

        def outputs_training(training: list[nn.Cell]) -> list[Array] | None:
            for cell in cells:
                cell.add_flags(training=any(cell is chosen for chosen in training))
            try:
                return self._flat.on_arrays(inputs)
            except Exception:  # BatchNorm, for one, refuses a single row in training mode.
                return None

        def matter(training: list[nn.Cell]) -> bool:
            expected, got = outputs_training([]), outputs_training(training)
            return expected is None or got is None or not agree(expected, got)

        with keeping_modes(self._flat):
            if not matter(cells):
                return []
            return [cell for cell in cells if matter([cell])] or cells


def _changed(name: str) -> ValueError:
    return refusal(
        f"{name} has changed since the network was exported. Build a new Rollout, or keep a value "
        "that changes in a Parameter, and set it with ops.assign."
    )


def _add_flags_after_graphs(cell: nn.Cell, **flags: Any) -> nn.Cell:
    wait_for_graphs()
    return type(cell).add_flags(cell, **flags)


@contextlib.contextmanager
def blaming_the_export(file_format: str, refuse: Callable[[str], Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise refuse(f"the network cannot be exported to {file_format} ({reason}).") from error


def tolerance_across_kernels() -> float:
    """For results that different kernels gave. One kernel must agree with itself on any device."""
    return _TOLERANCE if ms.get_context("device_target") == "CPU" else _ACCELERATOR_TOLERANCE


def agree(expected: list[Array], got: list[Array], tolerance: float = _TOLERANCE) -> bool:
    return all(map(functools.partial(_are_close, tolerance), expected, got))


def _are_close(tolerance: float, expected: Array, got: Array) -> bool:
    # Huge values are a way to mask, and must not excuse an error in the others.
    sizes = np.abs(expected, dtype=np.float64)
    scale = sizes[sizes < 1e6].max(initial=1)
    return np.allclose(got, expected, tolerance, tolerance * scale, equal_nan=True)
