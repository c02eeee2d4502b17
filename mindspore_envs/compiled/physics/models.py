"""The models that threads work in. What no instance changes, such as meshes, is held once."""

import contextlib
import copy
import mmap
import tempfile
from collections.abc import Collection
from typing import Any

import numpy as np

from mindspore_envs.compiled.mujoco_model import mujoco_package, warning_in_python
from mindspore_envs.compiled.physics import structs
from mindspore_envs.core.nests import Array

_WORTH_SHARING = 2**20
# The part of a connect's or a weld's `eq_data` that `mj_setConst` may compute.
_OFFSETS = slice(3, 10)


class WorkingModel:
    """An `mjModel` that MuJoCo may write to, which starts as a copy of `model`."""

    def __init__(self, model: Any, buffer: Array) -> None:
        struct, pointers, original = structs.struct_of(model)
        own = struct.copy()
        self._moves = [(struct, own), (original, buffer)]
        slots, start = own[pointers].view(np.int64), original.ctypes.data
        slots[(start <= slots) & (slots <= start + len(original))] += buffer.ctypes.data - start
        self.address: int = own.ctypes.data

    def bytes_of(self, view: Array) -> Array:
        """Return the bytes that are to this model what `view` is to the original."""
        for original, own in self._moves:
            if 0 <= (start := view.ctypes.data - original.ctypes.data) < len(original):
                return own[start : start + view.nbytes]
        return np.empty(0, np.uint8)  # An empty array may point anywhere.


def working_models(model: Any, count: int) -> list[WorkingModel]:
    """Return `count` working copies of a model.

    Large ones are private mappings of one file, which share each page until it is written to.
    """
    buffer = structs.struct_of(model)[2]
    if len(buffer) >= _WORTH_SHARING and count > 1:
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
            file.write(buffer.data)
            file.flush()
            maps = [mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) for _ in range(count)]
            return [WorkingModel(model, np.frombuffer(each, np.uint8)) for each in maps]
    return [WorkingModel(model, _aligned_copy(buffer)) for _ in range(count)]


def _aligned_copy(buffer: Array) -> Array:
    memory = np.empty(len(buffer) + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: len(buffer)]
    aligned[:] = buffer
    return aligned


def settable_parts(model: Any, names: Collection[str]) -> list[tuple[str, Any, Array]]:
    """Return the name, index and usual value of what both `mj_setConst` and a user can set.

    A part that has another value was set on purpose, and is put back after `mj_setConst`.
    """
    parts: list[tuple[str, Any, Array]] = [
        (name, (slice(row, row + 1),), getattr(model, name)[row : row + 1].copy())
        for name in names
        if name != "eq_data" and name in structs.derivation()[1]
        for row in range(len(getattr(model, name)))
    ]
    if model.neq:
        mujoco, fresh = mujoco_package(), copy.copy(model)
        with contextlib.suppress(mujoco.FatalError), warning_in_python():
            mujoco.mj_setConst(fresh, mujoco.MjData(fresh))
        for row in range(model.neq):
            loaded, computed = model.eq_data[row, _OFFSETS], fresh.eq_data[row, _OFFSETS]
            usual = loaded if np.allclose(loaded, computed, rtol=0, atol=1e-12) else computed
            parts.append(("eq_data", (row, _OFFSETS), usual.copy()))
    return parts
