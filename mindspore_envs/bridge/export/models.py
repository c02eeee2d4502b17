"""Turning checked exports into the model that runs beside the instances."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.bridge.export import graph_edits
from mindspore_envs.bridge.export.check import CheckedExport
from mindspore_envs.bridge.export.conversion import onnx_package
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.policy.network import Model, Port, input_name, output_name, weight_name
from mindspore_envs.policy.step import Draw


class ModelBuilder:
    """Builds a `Model` of an export, which keeps only the taps that `draws` name."""

    def __init__(self, export: CheckedExport, draws: Sequence[Draw]) -> None:
        self._rows = export.trace.rows
        self._ports, self._weights = _ports_of(export, ""), _weights_of(export, "")
        self._files = [_copy(export.model)]
        graph, tapped = self._files[0].graph, export.trace.first.tapped
        outputs = [value for value in graph.output if value.name in self._ports]
        # The compiler leaves out an Actor whose results are not used.
        present = {value.name for value in graph.output}
        for name in [name for draw in draws for name in (draw.output, draw.mask) if name]:
            seen = tapped[name.removesuffix(".0")][0]
            self._ports[name] = Port(seen.shape, self._row_of(seen, 1))
            outputs += [graph_edits.described(name, seen)] if name in present else []
        for feed in export.trace.feeds:
            noise = blank(feed.parameter.shape, np.float32)
            self._ports[feed.name] = Port(noise.shape, self._row_of(noise, len(feed.noise.shape)))
        graph_edits.keep_outputs(graph, outputs)
        self._aliases = graph_edits.merge_repeats(graph)

    def _row_of(self, array: Array, own_axes: int) -> Array:
        """Return a blank for one instance's share of an array that ends in an Actor's own axes."""
        if array.ndim > own_axes and len(array) == self._rows:
            return blank(array.shape[1:], array.dtype)
        own = array.shape[array.ndim - own_axes :]
        return blank(array.reshape(self._rows, -1, *own).shape[1:], array.dtype)

    def put_before(self, export: CheckedExport, prefix: str, count: int) -> None:
        """Add a second file, in which `export`'s first `count` outputs feed the first inputs."""
        onnx = onnx_package()
        before = onnx.compose.add_prefix(export.model, prefix)
        model, fed = _copy(self._files[0]), [input_name(at) for at in range(count)]
        graph = model.graph
        graph_edits.rename(before.graph, {prefix + output_name(at): x for at, x in enumerate(fed)})
        graph_edits.replace(graph.node, [*before.graph.node, *graph.node])
        graph.initializer.extend(before.graph.initializer)
        for own, added in ((graph.input, before.graph.input), (graph.output, before.graph.output)):
            graph_edits.replace(own, [value for value in [*own, *added] if value.name not in fed])
        self._files.append(model)
        ports = _ports_of(export, prefix)
        unused = {prefix + output_name(at) for at in range(count)}
        self._ports |= {name: port for name, port in ports.items() if name not in unused}
        self._weights += _weights_of(export, prefix)

    def model(self, with_constants: bool) -> Model:
        """Return the model. Under `with_constants`, its last file takes weights as it loads."""
        names = self._weights if with_constants else []
        constants = graph_edits.leave_to_loading(self._files[-1].graph, names)
        files = [each.SerializeToString() for each in self._files]
        return Model(files, self._rows, self._ports, self._weights, constants, self._aliases)


def _copy(model: Any) -> Any:
    return onnx_package().load_from_string(model.SerializeToString())


def _ports_of(export: CheckedExport, prefix: str) -> dict[str, Port]:
    trace = export.trace
    inputs = trace.examples(trace.rows)[: trace.num_inputs]
    arrays = {input_name(at): array for at, array in enumerate(inputs)}
    arrays |= {output_name(at): array for at, array in enumerate(trace.first.outputs)}
    return {prefix + name: Port(x.shape, blank(x.shape[1:], x.dtype)) for name, x in arrays.items()}


def _weights_of(export: CheckedExport, prefix: str) -> list[str]:
    return [prefix + weight_name(at) for at in range(len(export.weights))]
