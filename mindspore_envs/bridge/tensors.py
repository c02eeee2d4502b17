"""Nests of arrays as nests of tensors, and back."""

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from mindspore_envs.bridge.outline import compiling
from mindspore_envs.core.nests import Fresh, Nest

_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (16, 32, 64)]
MS_DTYPES = {np.dtype(name): getattr(ms, name) for name in [*_NUMBERS, "int8", "uint8", "bool_"]}
NP_DTYPES = {str(ms_dtype): np_dtype for np_dtype, ms_dtype in MS_DTYPES.items()}
_BY_MS_DTYPE = {ms_dtype: np_dtype for np_dtype, ms_dtype in MS_DTYPES.items()}
_SMALL_BYTES = 2**14
# What a call gives when its function returns nothing. PyFunc warns when it has no output, and the
# compiler drops a call whose result is the constant `None`.
NOTHING = np.zeros((), bool)
_NO_TENSOR = Tensor.from_numpy(NOTHING)


def to_numpy(value: Any) -> Any:
    return value.asnumpy() if isinstance(value, Tensor) else value


def for_reading(value: Any) -> Any:
    """`to_numpy` for a caller that has waited for all graphs, and will not write to the array.

    `asnumpy` has NumPy parse a format in Python, which takes longer than a copy of a small tensor.
    """
    is_small = type(value) is Tensor and value.nbytes <= _SMALL_BYTES
    if is_small and value.device == "CPU" and not value.has_init and value.dtype in _BY_MS_DTYPE:
        return np.ndarray(value.shape, _BY_MS_DTYPE[value.dtype], value.get_bytes())
    return to_numpy(value)


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(x)


def own_tensor(tensor: Tensor) -> Tensor:
    """Copy a tensor into memory of its own, with no operator, which would start the runtime."""
    return Tensor(tensor.asnumpy(), tensor.dtype)


def as_variable(nest: Nest) -> Nest:
    """Mark a dict or tuple as data. Otherwise a compiled function would compile anew for each."""
    if compiling():
        return nest
    return ms.mutable(nest) if type(nest) in (dict, tuple, list) else nest


def to_tensors(nest: Nest) -> Nest:
    """Copy the arrays of a nest into tensors. Its tuples come back plain, as a graph's do."""
    if type(nest) is np.ndarray:
        return Tensor.from_numpy(nest.copy())
    if isinstance(nest, tuple):
        return tuple(map(_to_variable, nest))
    if nest is None:
        return _NO_TENSOR
    if type(nest) is Fresh:
        return _adopted(nest)
    return ms.mutable({key: _to_variable(part) for key, part in nest.items()})


def _adopted(nest: Nest) -> Nest:
    if type(nest) is np.ndarray:
        return Tensor.from_numpy(nest)
    if isinstance(nest, tuple):
        return ms.mutable(tuple(map(_adopted, nest)))
    return ms.mutable({key: _adopted(part) for key, part in nest.items()})


def _to_variable(nest: Nest) -> Nest:
    if type(nest) is np.ndarray:
        return Tensor.from_numpy(nest.copy())
    return as_variable(to_tensors(nest))
