"""The results of `jit`, packed in a graph as plain tuples and unpacked in Python.

MindSpore would build each dict by three calls to Python, and copy its tensors twice. It would also
hand every caller the graph's own constants, so that an edit of one changed all later results.
"""

from typing import Any

import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import compiling
from mindspore_envs.bridge.tensors import own_tensor

# A pair of one of these labels and a value stands for something else.
_CONSTANT, _LIST, _DICT = "mindspore_envs.constant", "mindspore_envs.list", "mindspore_envs.dict"
_keys_by_label: dict[str, tuple[Any, ...]] = {}
# A comprehension would take a time to compile that grows with the square of its length.
_map = ops.Map()


def packed(result: Any) -> Any:
    return _packed(result) if compiling() else result


def _packed(result: Any) -> Any:
    if _is_known(isinstance(result, Tensor)):
        return (_CONSTANT, result) if ops.isconstant(result) else result
    if _is_known(isinstance(result, dict)) and _label(tuple(result.keys())):
        return _label(tuple(result.keys())), _map(_packed, tuple(result.values()))
    if _is_known(isinstance(result, tuple)) and not hasattr(result, "_fields"):
        return _map(_packed, result)
    if _is_known(isinstance(result, list)):
        return _LIST, _map(_packed, tuple(result))
    return _CONSTANT, result


def _is_known(answer: bool) -> bool:
    """What the compiler has left to Python has no type until the graph runs."""
    return ops.isconstant(answer) and answer


@ops.constexpr(check=False)
def _label(keys: Any) -> str:
    if not keys or any(type(key) not in (str, int, bool) for key in keys):
        return ""
    _keys_by_label[f"{_DICT}{keys}"] = keys
    return f"{_DICT}{keys}"


def unpacked(result: Any) -> Any:
    if type(result) is not tuple:
        return result
    if len(result) == 2 and type(result[0]) is str:
        label, value = result
        if label in _keys_by_label:
            return dict(zip(_keys_by_label[label], map(unpacked, value), strict=True))
        if label == _LIST:
            return list(map(unpacked, value))
        if label == _CONSTANT:
            return _copied(value)
    return tuple(map(unpacked, result))


def _copied(value: Any) -> Any:
    if type(value) is Tensor:
        return own_tensor(value)
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(_copied, value))
    return value
