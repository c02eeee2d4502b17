"""cuBLAS's products of matrices, which are stored by columns."""

import numpy as np

from tests.devices.stand_ins import host, memory
from tests.devices.stand_ins.calls import Functions, int32, int64, pointer

functions = Functions()
_DTYPES = {0: np.float32, 1: np.float64}  # cudaDataType


def _matrix(call):
    """The address, dtype and column stride of one matrix, and a batch stride of 0."""
    return pointer(call), _DTYPES[int32(call)], int32(call), 0


def _matrices(call):
    return *_matrix(call)[:3], int64(call)


def _operand(matrices, shape, is_transposed=False):
    address, dtype, column_stride, batch_stride = matrices
    strides = (column_stride, 1) if is_transposed else (1, column_stride)
    return memory.array(address, dtype, shape, (batch_stride, *strides))


@functions.serves("cublasGetMathMode")
def get_math_mode(handle: pointer, result: pointer):
    host.write_value(result, 0, np.int32)


@functions.serves("cublasGemmStridedBatchedEx")
def multiply_batch(
    handle: pointer,
    transposes_a: int32,
    transposes_b: int32,
    m: int32,
    n: int32,
    k: int32,
    alpha: pointer,
    a: _matrices,
    b: _matrices,
    beta: pointer,
    c: _matrices,
    count: int32,
):
    out = _operand(c, (count, m, n))
    alpha, beta = (host.read_array(factor, out.dtype, 1)[0] for factor in (alpha, beta))
    product = _operand(a, (count, m, k), transposes_a) @ _operand(b, (count, k, n), transposes_b)
    # With a beta of 0 the result's memory is not read, and may hold NaN.
    out[...] = alpha * product + (beta * out if beta else 0)


@functions.serves("cublasGemmEx")
def multiply(
    handle: pointer,
    transposes_a: int32,
    transposes_b: int32,
    m: int32,
    n: int32,
    k: int32,
    alpha: pointer,
    a: _matrix,
    b: _matrix,
    beta: pointer,
    c: _matrix,
):
    multiply_batch(handle, transposes_a, transposes_b, m, n, k, alpha, a, b, beta, c, 1)
