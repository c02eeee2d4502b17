"""What answers each call of the CUDA plug-in.

A function of NVIDIA's has a C name, and is declared by annotations in `cuda_runtime.py`,
`cuda_blas.py` or `cuda_dnn.py`. A kernel of MindSpore's has a C++ name, which spells out its
parameters. `cuda_kernels.py` says how to add one.
"""

from tests.devices.stand_ins import (
    cuda_blas,
    cuda_dnn,
    cuda_elementwise,
    cuda_indexing,
    cuda_kernels,
    cuda_layout,
    cuda_learning,
    cuda_reductions,
    cuda_runtime,
)

_FUNCTIONS = cuda_runtime.functions | cuda_blas.functions | cuda_dnn.functions
_KERNELS = (
    cuda_elementwise.kernels
    | cuda_indexing.kernels
    | cuda_layout.kernels
    | cuda_learning.kernels
    | cuda_reductions.kernels
)


def find(symbol):
    if "TrinaryBroadcastCalStride" in symbol:
        return cuda_elementwise.record_shapes
    if symbol.startswith("_Z"):
        return cuda_kernels.bind(symbol, _KERNELS)
    return _FUNCTIONS.get(symbol)
