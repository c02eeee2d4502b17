"""Keeping convolutions on the CPU out of oneDNN's slow loops."""

import ctypes
import functools
import gc
import os
import warnings
from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import ops

_CONVOLUTIONS = (ops.Conv2D, ops.Conv2DTranspose, ops.Conv3D, ops.Conv3DTranspose)
_ONEDNN = Path(ms.__file__).parent / "lib" / "libdnnl.so.3"
# From oneDNN's `dnnl_cpu_isa_t`, where an instruction set has the earlier ones' bits too.
_AVX2, _AVX512 = 0x7, 0x27


def keep_fast() -> None:
    """From now on, a process that builds a convolution keeps MindSpore's oneDNN to AVX2.

    With AVX-512, oneDNN 3 prefers a convolution that finds no kernel for MindSpore's layout of
    weights, and falls back to reference loops that take forty times as long. Matrix products gain
    from AVX-512, so a process with no convolution keeps it.
    """
    if not _ONEDNN.exists():  # This build has another version, or none.
        return
    for operator_class in _CONVOLUTIONS:
        _avoid_avx512_when_built(operator_class)
    if any(type(each) in _CONVOLUTIONS for each in gc.get_objects()):
        _avoid_avx512()


def _avoid_avx512_when_built(operator_class: Any) -> None:
    initialize = operator_class.__init__

    @functools.wraps(initialize)
    def initialize_and_avoid(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        _avoid_avx512()

    operator_class.__init__ = initialize_and_avoid


@functools.cache
def _avoid_avx512() -> None:
    has_chosen = {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"} & os.environ.keys()
    if has_chosen or ms.get_context("device_target") != "CPU":
        return
    onednn = ctypes.CDLL(str(_ONEDNN))
    onednn.dnnl_set_max_cpu_isa(_AVX2)  # It declines once it has run anything.
    if onednn.dnnl_get_effective_cpu_isa() & _AVX512 == _AVX512:
        warnings.warn(
            "Convolutions will be many times slower than they could be, because MindSpore chose "
            "its AVX-512 kernels when an earlier network ran. Build your environment and your "
            "convolutional network before running any network, or start Python with the "
            "environment variable ONEDNN_MAX_CPU_ISA=AVX2.",
            RuntimeWarning,
            stacklevel=2,
        )
