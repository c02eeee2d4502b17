"""The results of `jit`: how dicts leave a graph, and how each caller gets constants of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge.graphs import is_differentiating
from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.tensors import own_tensor

# A tuple of one of these labels and then the values stands for a dict. It is no deeper than the
# dict, since the compiler allows only six levels.
_keys_by_label: dict[str, tuple[Any, ...]] = {}
# A comprehension would take a time to compile that grows with the square of its length.
_map = ops.Map()


def packed(result: Any) -> Any:
    """In a graph, turn the dicts of a result into labelled tuples, which `Results` unpacks.

    MindSpore would build each dict by three calls to Python, and copy its tensors twice.
    """
    return _packed(result) if compiling() else result


def _packed(result: Any) -> Any:
    if _is_known(isinstance(result, dict)) and _label(tuple(result.keys())):
        values = _map(_packed, tuple(result.values())) if len(result) else ()
        return (_label(tuple(result.keys())), *values)
    if _is_known(isinstance(result, tuple)) and not hasattr(result, "_fields"):
        return _map(_packed, result)
    return result


def _is_known(answer: bool) -> bool:
    """Whether a test of a value's type is true, and is settled while the graph compiles.

    What the compiler has left to Python has no type until the graph runs.
    """
    return ops.isconstant(answer) and answer


@ops.constexpr(check=False)
def _label(keys: Any) -> str:
    if any(type(key) not in (str, int) for key in keys):
        return ""
    label = f"mindspore_envs.dict{keys}"
    _keys_by_label[label] = keys
    return label


class Results:
    """Unpacks one graph's results, and puts copies in place of the graph's own constants.

    An edit of such a constant would change all later results. Nothing marks one, and the compiler
    makes them as it optimises, so they are known by lying in the same memory at the second call.
    """

    def __init__(self) -> None:
        # By address. Holding them keeps any other tensor from getting that address.
        self._constants: dict[int, Tensor] | None = None

    def unpacked(self, result: Any) -> Any:
        earlier = self._constants
        if earlier == {} or is_differentiating():  # A copy would have no gradient.
            return _unpacked(result, None)
        found: dict[int, Tensor] = {}

        def own(tensor: Tensor) -> Tensor:
            address = tensor.data_ptr()
            if earlier is not None and address not in earlier:
                return tensor
            found[address] = tensor
            return own_tensor(tensor)

        result, self._constants = _unpacked(result, own), found
        return result


def _unpacked(result: Any, own: Callable[[Tensor], Tensor] | None) -> Any:
    kind = type(result)
    if kind is Tensor:
        return own(result) if own else result
    if kind is dict:
        return {key: _unpacked(part, own) for key, part in result.items()}
    if kind is tuple and result and type(result[0]) is str and result[0] in _keys_by_label:
        return dict(zip(_keys_by_label[result[0]], _unpacked(result[1:], own), strict=True))
    if kind is tuple or kind is list:
        return kind([_unpacked(part, own) for part in result])
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return kind(*_unpacked(tuple(result), own))
    return result.copy() if kind is np.ndarray else result
