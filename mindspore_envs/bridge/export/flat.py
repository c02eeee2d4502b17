"""Exporting a network of tensors, and leaving it as it was."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from mindspore_envs.bridge.outline import Outline, Tensors, put_together, tensors_of
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import input_name, weight_name


class FlatNetwork(nn.Cell):
    """A network of nests as one of tensors, since the export takes no dicts.

    `outline` is that of the network's arguments.
    """

    def __init__(self, network: nn.Cell, outline: Outline) -> None:
        super().__init__(auto_prefix=False)
        self.network, self._outline = network, outline

    def construct(self, *tensors: Tensor) -> Tensors:
        return tensors_of(self.network(*put_together(self._outline, tensors)))

    def on_arrays(self, arrays: Sequence[Array]) -> list[Array]:
        with uncompiled(self):
            return [output.asnumpy().copy() for output in self(*map(Tensor, arrays))]


def export(flat: FlatNetwork, inputs: Sequence[Array], weights: Sequence[Parameter]) -> bytes:
    """An ONNX file of the network outside training mode. `weights` are inputs, named by place."""
    with tempfile.TemporaryDirectory() as folder, keeping_modes(flat), _renamed(weights):
        file = Path(folder, "network.onnx")
        ms.onnx.export(
            flat,
            *[Tensor(np.array(array)) for array in inputs],
            file_name=str(file),
            input_names=[input_name(index) for index in range(len(inputs))],
            export_params=False,
        )
        return file.read_bytes()


def export_mindir(
    flat: FlatNetwork, inputs: Sequence[Array], weights: Sequence[Parameter]
) -> bytes:
    """A MindIR file, which holds the `weights`."""
    with tempfile.TemporaryDirectory() as folder, _renamed(weights):
        file = Path(folder, "network.mindir")
        ms.export(flat, *map(Tensor, inputs), file_name=str(file), file_format="MINDIR")
        return file.read_bytes()


def cells_of(network: nn.Cell) -> list[nn.Cell]:
    return [cell for _, cell in network.cells_and_names()]


@contextlib.contextmanager
def uncompiled(network: nn.Cell) -> Iterator[None]:
    """Its Cells run eagerly, in GRAPH_MODE too, where a call would compile them.

    A graph would hold Python values fixed, and the caller may itself be in the midst of compiling.
    """
    cells = cells_of(network)
    try:
        for cell in cells:
            vars(cell)["compile_and_run"] = cell._complex_call  # The eager call, hooks included.
        yield
    finally:
        for cell in cells:
            vars(cell).pop("compile_and_run", None)


@contextlib.contextmanager
def keeping_modes(network: nn.Cell) -> Iterator[None]:
    """The export would leave every Cell in the mode of the outermost."""
    modes = [(cell, cell.training) for cell in cells_of(network)]
    try:
        yield
    finally:
        for cell, is_training in modes:
            cell.add_flags(training=is_training)


@contextlib.contextmanager
def discarding(flat: FlatNetwork) -> Iterator[None]:
    """Only a Cell's finaliser frees its graphs, and those of an ONNX export keep the Cell alive."""
    try:
        yield
    finally:
        flat.__del__()
        flat.compile_cache.clear()


@contextlib.contextmanager
def _renamed(weights: Sequence[Parameter]) -> Iterator[None]:
    """Users' names may be repeated, or be those that the export gives to other tensors."""
    names: list[Any] = [weight.param_info.name for weight in weights]
    try:
        for index, weight in enumerate(weights):
            weight.param_info.name = weight_name(index)
        yield
    finally:
        for weight, name in zip(weights, names, strict=True):
            weight.param_info.name = name
