"""Compiling a network into MindIR in memory, and leaving it as it was."""

import contextlib
import gc
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import Parameter, Tensor, nn
from mindspore.train import mind_ir_pb2

from mindspore_envs.bridge.export.conversion.errors import NotConvertible
from mindspore_envs.bridge.export.conversion.refusals import refuse_python
from mindspore_envs.bridge.export.conversion.sources import as_loaded
from mindspore_envs.bridge.graphs import turn
from mindspore_envs.bridge.patches import before_compiling
from mindspore_envs.bridge.patches.internals import api
from mindspore_envs.bridge.runtime import wait_for_graphs
from mindspore_envs.core.nests import Array


class Compiled(NamedTuple):
    """A network's MindIR, and its Parameters by their names in it. It lacks their values."""

    model: Any
    parameters: dict[str, Parameter]


def compiled(network: nn.Cell, inputs: Sequence[Array]) -> Compiled:
    """Compile the network for inputs of these shapes and dtypes, outside training mode."""
    before_compiling()
    wait_for_graphs()
    executor, root = api._cell_graph_executor, _Root(network)
    tensors = [Tensor(np.array(array)) for array in inputs]
    try:
        with turn, as_loaded(), _unique_names(), _outside_training(), _sparing_old_objects():
            phase, _ = executor.compile(root, *tensors, phase="export.mindir", do_convert=False)
            file = executor._graph_executor.get_func_graph_proto(phase, "mind_ir", False)
            parameters = executor._graph_executor.get_params(phase)
    except (NotConvertible, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # One without says that source is missing.
            raise
        if exported := re.search(r"Cannot export a (\w+) CNode", str(error)):
            refuse_python(exported[1])
        # Its stacks follow a rule of dashes, and stay in the error that this one is raised from.
        reason = str(error).partition("\n---")[0].strip()
        raise NotConvertible(f"MindSpore cannot compile it. It says: {reason}") from error
    finally:
        executor.del_net_res(root, root.compile_cache)
        root.compile_cache.clear()
        root.networks.clear()
    model = mind_ir_pb2.ModelProto.FromString(file)
    names = [tensor.name for tensor in model.graph.parameter]
    return Compiled(model, {name: parameters[name.rpartition(":")[2]] for name in names})


class _Root(nn.Cell):
    """The Cell that is compiled, and that the compiler marks and keeps in the network's stead."""

    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        # Not as a child, whose Parameters the compiler would keep until the next compilation.
        self.__dict__["networks"] = [network]

    def construct(self, *tensors: Tensor) -> Any:
        return self.networks[0](*tensors)


@contextlib.contextmanager
def _sparing_old_objects() -> Iterator[None]:
    """Freeze the objects that exist, so that the compiler's closing collection skips them.

    It would otherwise walk all that was imported.
    """
    if gc.get_freeze_count():  # The program has seen to that itself.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def _unique_names() -> Iterator[None]:
    """Give each Parameter a name of its own when the compiler first asks, however it got there."""
    inherited, thread = Tensor.param_info, threading.get_ident()
    renamed: dict[int, tuple[Parameter, str, str]] = {}

    def get(parameter: Parameter) -> Any:
        info = inherited.__get__(parameter)
        if threading.get_ident() == thread and id(parameter) not in renamed:
            unique = f"parameter{len(renamed)}"
            renamed[id(parameter)] = parameter, info.name, unique
            info.name = unique
        return info

    Parameter.param_info = property(get, inherited.__set__)
    try:
        yield
    finally:
        del Parameter.param_info
        for parameter, own, unique in reversed(renamed.values()):
            if parameter.param_info.name == unique:  # One that was built meanwhile got its own.
                parameter.param_info.name = own


@contextlib.contextmanager
def _outside_training() -> Iterator[None]:
    """Make every Cell tell this thread that it is not training, within this context."""
    outer, thread = vars(nn.Cell).get("training"), threading.get_ident()

    def get(cell: nn.Cell) -> bool:
        return threading.get_ident() != thread and vars(cell).get("training", False)

    nn.Cell.training = property(get, lambda cell, mode: vars(cell).update(training=mode))
    try:
        yield
    finally:
        if outer is None:
            del nn.Cell.training
        else:
            nn.Cell.training = outer
