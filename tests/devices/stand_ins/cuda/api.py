"""What answers each call of the CUDA plug-in.

A function of NVIDIA's has a C name, and is declared by annotations in `runtime.py`,
`blas.py` or `dnn.py`. A kernel of MindSpore's has a C++ name, which spells out its
parameters. `kernels.py` says how to add one.
"""

from tests.devices.stand_ins.cuda import (
    blas,
    dnn,
    elementwise,
    indexing,
    kernels,
    layout,
    learning,
    reductions,
    runtime,
)

_FUNCTIONS = runtime.functions | blas.functions | dnn.functions
_KERNELS = (
    elementwise.kernels | indexing.kernels | layout.kernels | learning.kernels | reductions.kernels
)


def find(symbol):
    if "TrinaryBroadcastCalStride" in symbol:
        return elementwise.record_shapes
    if symbol.startswith("_Z"):
        return kernels.bind(symbol, _KERNELS)
    return _FUNCTIONS.get(symbol)
