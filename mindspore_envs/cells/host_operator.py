"""The public way to make a Python function a graph operator."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.bridge.inline import Values, current, tokens_for
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.cells.spaces.space import Space, layout_of
from mindspore_envs.core.nests import Nest, blank
from mindspore_envs.spaces.field import Field, GymSpace, Shape, fits_float32

Signature = Space | GymSpace | Sequence[Space | GymSpace]
_FLAGS, _REALS = (bool, np.bool_), (float, int, np.float32, np.float64)
_LARGEST = float(np.finfo(np.float32).max)


@ms.jit_class
class HostOperator(CopiesDeeply):
    """A Python function as a graph operator, with its inputs and outputs checked against spaces.

    In a graph it is one `ops.PyFunc`, run in program order. Called eagerly, it goes straight to the
    function.

    Args:
        fn: The function. It takes one NumPy value for each input, which is its own to keep, and
            returns arrays, lists or numbers. It must not use tensors.
        inputs: A list with a space for each argument, or one space for one argument. Each is a
            `Space` or a Gymnasium space.
        outputs: One space for one result, or a list of spaces for a tuple of results. With an empty
            list, the operator's result has no meaning.

    Raises:
        TypeError: `fn` is not callable.

    Example:
        >>> vector = spaces.Box(-np.inf, np.inf, (3,))
        >>> sort = HostOperator(np.sort, inputs=vector, outputs=vector)
        >>> sort(Tensor([3.0, 1.0, 2.0])).tolist()
        [1.0, 2.0, 3.0]
    """

    def __init__(self, fn: Callable[..., Any], inputs: Signature, outputs: Signature) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be callable, got {fn!r}.")
        checked = _CheckedFunction(fn, inputs, outputs)
        self._function = HostFunction(checked.run, checked.preview)
        self._blanks = checked.blanks()

    def __call__(self, *arguments: Nest) -> Nest:
        """Run the function, in a graph or eagerly.

        Args:
            arguments: A value for each input, in the shape of its space: a tensor, an array or a
                number, or a nest of those.

        Returns:
            A tensor with the shape and dtype of the output's space, or a tuple of them for a list
            of outputs. A nested space gives a nest. The results carry no gradient.

        Raises:
            TypeError: The number of arguments is wrong.
            ValueError: An argument or a result has not the shape of its space, or the operator is
                closed.

        Example:
            >>> digit = spaces.Discrete(10)
            >>> divide = HostOperator(divmod, [digit, digit], [digit, digit])
            >>> quotient, remainder = divide(Tensor(7), Tensor(2))
            >>> int(quotient), int(remainder)
            (3, 1)
        """
        if compiling():
            return self._function(*arguments)
        return self._call_directly(arguments)

    def _call_directly(self, arguments: tuple[Nest, ...]) -> Nest:
        values = current.values
        if values is Values.ARRAYS:
            return self._function.run(*arguments)
        if values is Values.TOKENS:
            return tokens_for(self._blanks, arguments)
        return self._function(*arguments)

    @outside_graphs
    def close(self) -> None:
        """Let go of the function and all that it refers to. Later calls raise a `ValueError`.

        Example:
            >>> operator = HostOperator(abs, spaces.Discrete(3), spaces.Discrete(3))
            >>> operator.close()
            >>> operator(1)
            Traceback (most recent call last):
            ValueError: This operator is closed. Build a new one.
        """
        self._function.close("This operator is closed. Build a new one.")


class _CheckedFunction:
    def __init__(self, fn: Callable[..., Any], inputs: Signature, outputs: Signature) -> None:
        self._fn = fn
        self._one_output = not isinstance(outputs, (list, tuple))
        self._inputs = _ports(inputs, "input")
        self._outputs = _ports(outputs, "output")

    def _check_inputs(self, arguments: tuple[Nest, ...]) -> Iterator[Nest]:
        if len(arguments) != len(self._inputs):
            raise TypeError(f"The operator takes {len(self._inputs)} inputs, got {len(arguments)}.")
        return map(_Port.taken, self._inputs, arguments)

    def preview(self, *arguments: Nest) -> Nest:
        list(self._check_inputs(arguments))
        return self.blanks()

    def blanks(self) -> Nest:
        blanks = tuple(port.blank() for port in self._outputs)
        return blanks[0] if self._one_output else blanks or None

    def run(self, *arguments: Nest) -> Nest:
        results, outputs = self._fn(*self._check_inputs(arguments)), self._outputs
        if self._one_output:
            return outputs[0].given(results)
        if not outputs:
            return None
        if len(outputs) == 1 and not isinstance(results, tuple):
            results = (results,)
        if not isinstance(results, (tuple, list)) or len(results) != len(outputs):
            raise ValueError(
                f"The function must return a tuple of {len(outputs)}, got {results!r:.80}."
            )
        return tuple(map(_Port.given, outputs, results))


class _Port:
    """The checks for one input or output. Its methods give new arrays, quickly for usual values."""

    def __init__(self, space: Space, name: str) -> None:
        self._layout, self._batch_shapes = layout_of(space, name)
        is_plain = self._layout.plain_form[1] is not None
        self._shape: Any = space.shape if is_plain else None
        self._dtype: Any = space.np_dtype if is_plain else None
        self._is_flag = self._shape == () and self._dtype == np.bool_
        self._is_real = self._shape == () and self._dtype in (np.float32, np.float64)

    def _fields(self, value: Nest) -> Iterator[tuple[Field, Any, Shape]]:
        return zip(self._layout.fields, self._layout.split(value), self._batch_shapes, strict=True)

    def blank(self) -> Nest:
        pairs = zip(self._layout.fields, self._batch_shapes, strict=True)
        return self._layout.join(
            blank(batch_shape + field.shape, field.dtype) for field, batch_shape in pairs
        )

    def taken(self, value: Nest) -> Nest:
        if type(value) is np.ndarray and value.dtype is self._dtype and value.shape == self._shape:
            return value.copy()
        return self._layout.join(
            field.cast(field.check_form(part, batch_shape)).copy()
            for field, part, batch_shape in self._fields(value)
        )

    def given(self, value: Nest) -> Nest:
        kind = type(value)
        if kind is np.ndarray:
            if value.shape == self._shape and (
                value.dtype is self._dtype
                or (self._dtype == np.float32 and value.dtype == np.float64 and fits_float32(value))
            ):
                return value.astype(self._dtype, "C")
        elif (self._is_flag and kind in _FLAGS) or (
            self._is_real and kind in _REALS and -_LARGEST < value < _LARGEST
        ):
            return np.array(value, self._dtype)
        return self._layout.join(
            np.array(field.check_output(part, batch_shape), field.dtype, order="C")
            for field, part, batch_shape in self._fields(value)
        )


def _ports(signature: Signature, role: str) -> list[_Port]:
    listed: Any = signature if isinstance(signature, (list, tuple)) else [signature]
    spaces = [space if isinstance(space, Space) else Space(space) for space in listed]
    return [_Port(space, f"{role} {index}") for index, space in enumerate(spaces)]
