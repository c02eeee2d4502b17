"""The public way to make a Python function a graph operator."""

from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
import numpy as np

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.cells.spaces.space import Space, layout_of
from mindspore_envs.core.nests import Nest, blank
from mindspore_envs.spaces.field import GymSpace

Signature = Space | GymSpace | Sequence[Space | GymSpace]


@ms.jit_class
class HostOperator(CopiesDeeply):
    """A Python function as a graph operator, with its inputs and outputs checked.

    In a graph it is one `ops.PyFunc`, run in program order; called eagerly it goes straight to the
    function. Its results carry no gradient.

    Args:
        fn: Takes one NumPy value for each input, which is its own to keep, and returns arrays,
            lists or numbers. It must not use tensors.
        inputs: A space for each argument, or one space for one argument. Gymnasium spaces will do.
        outputs: One space for one result, or a list of spaces for a tuple of results. With an
            empty list its result has no meaning.
    """

    def __init__(self, fn: Callable[..., Any], inputs: Signature, outputs: Signature) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be callable, got {fn!r}.")
        checked = _CheckedFunction(fn, inputs, outputs)
        self._function = HostFunction(checked.run, checked.preview)

    def __call__(self, *arguments: Nest) -> Nest:
        return self._function(*arguments)

    @outside_graphs
    def close(self) -> None:
        """Let go of the function and all that it refers to. Later calls are errors."""
        self._function.close("This operator is closed. Build a new one.")


class _CheckedFunction:
    def __init__(self, fn: Callable[..., Any], inputs: Signature, outputs: Signature) -> None:
        self._fn = fn
        self._one_output = not isinstance(outputs, (list, tuple))
        self._inputs = _layouts(inputs, "input")
        self._outputs = _layouts(outputs, "output")

    def _check_inputs(self, arguments: tuple[Nest, ...]) -> list[Nest]:
        if len(arguments) != len(self._inputs):
            raise TypeError(f"The operator takes {len(self._inputs)} inputs, got {len(arguments)}.")
        checked = []
        for (layout, leads), argument in zip(self._inputs, arguments, strict=True):
            parts = zip(layout.fields, layout.split(argument), leads, strict=True)
            arrays = [
                field.cast(field.check_form(part, lead)).copy() for field, part, lead in parts
            ]
            checked.append(layout.join(arrays))
        return checked

    def _returned(self, results: list[Nest]) -> Nest:
        return results[0] if self._one_output else tuple(results) or None

    def preview(self, *arguments: Nest) -> Nest:
        self._check_inputs(arguments)
        return self._returned(
            [
                layout.join(
                    blank(lead + field.shape, field.dtype)
                    for field, lead in zip(layout.fields, leads, strict=True)
                )
                for layout, leads in self._outputs
            ]
        )

    def run(self, *arguments: Nest) -> Nest:
        results = self._fn(*self._check_inputs(arguments))
        if not self._outputs:
            return None
        if self._one_output or (len(self._outputs) == 1 and not isinstance(results, tuple)):
            results = (results,)
        if not isinstance(results, (tuple, list)) or len(results) != len(self._outputs):
            raise ValueError(
                f"The function must return a tuple of {len(self._outputs)}, got {results!r:.80}."
            )
        checked = []
        for (layout, leads), result in zip(self._outputs, results, strict=True):
            parts = zip(layout.fields, layout.split(result), leads, strict=True)
            arrays = [
                np.asarray(field.check_output(part, lead), field.dtype)
                for field, part, lead in parts
            ]
            checked.append(layout.join(arrays))
        return self._returned(checked)


def _layouts(signature: Signature, role: str) -> list[Any]:
    listed: Any = signature if isinstance(signature, (list, tuple)) else [signature]
    spaces = [space if isinstance(space, Space) else Space(space) for space in listed]
    return [layout_of(space, f"{role} {index}") for index, space in enumerate(spaces)]
