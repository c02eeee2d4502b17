"""Whether two sets of a network's outputs are the same, up to rounding."""

from collections.abc import Sequence

import mindspore as ms
import numpy as np

from mindspore_envs.core.nests import Array

# As a share of an output's largest value, or of 1. MindSpore's own tanh is out by up to 1e-4.
TOLERANCE = 3e-4
# By default, Ascend and CUDA keep only about 11 bits of a convolution's float32 operands.
_ACCELERATOR_TOLERANCE = 1e-2


def is_on_cpu() -> bool:
    return ms.get_context("device_target") == "CPU"


def tolerance_across_kernels() -> float:
    """Return the tolerance for results that different kernels gave.

    One kernel must agree with itself on any device.
    """
    return TOLERANCE if is_on_cpu() else _ACCELERATOR_TOLERANCE


def agree(expected: Sequence[Array], got: Sequence[Array], tolerance: float = TOLERANCE) -> bool:
    """Whether they have the same shapes and dtypes, and close values."""
    return have_one_form(expected, got) and all(
        are_close(wanted, given, tolerance).all()
        for wanted, given in zip(expected, got, strict=True)
    )


def have_one_form(expected: Sequence[Array], got: Sequence[Array]) -> bool:
    return [(x.shape, x.dtype) for x in expected] == [(x.shape, x.dtype) for x in got]


def are_close(expected: Array, got: Array, tolerance: float) -> Array:
    """Return which elements are close. Integers and flags must be equal."""
    if expected.dtype.kind != "f":
        return np.asarray(expected == got)
    tolerance = max(tolerance, 4 * float(np.finfo(expected.dtype).eps))
    # Huge values are a way to mask, and must not excuse an error in the others.
    sizes = np.abs(expected, dtype=np.float64)
    scale = sizes[sizes < 1e6].max(initial=1)
    return np.asarray(np.isclose(got, expected, tolerance, tolerance * scale, equal_nan=True))


def distance(first: Array, second: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.abs(first.astype(np.float64) - second)
