"""Cutting time-major tensors into halves and single steps, and joining the results again."""

import mindspore as ms
from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import Tensors


def halves(sequence: Tensors) -> tuple[Tensors, Tensors]:
    """Split each tensor along time, and return the first halves and the second halves.

    It avoids slices, whose gradients are added up. MindSpore cannot add those of a bool tensor.
    """
    pairs = [ops.split(tensor, (tensor.shape[0] + 1) // 2) for tensor in sequence]
    first, second = tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])
    # An uneven split is made of slices all the same, and their gradient has no kernel for uint8.
    return with_gradients_of_floats(first), with_gradients_of_floats(second)


def joined(early: Tensors, late: Tensors) -> Tensors:
    return tuple([ops.cat((early[at], late[at])) for at in range(len(early))])


def only_step(sequence: Tensors) -> Tensors:
    return with_gradients_of_floats(tuple([tensor.squeeze(0) for tensor in sequence]))


def as_sequence(step: Tensors) -> Tensors:
    return tuple([tensor.expand_dims(0) for tensor in with_gradients_of_floats(step)])


def with_gradients_of_floats(tensors: Tensors) -> Tensors:
    """Stop the gradient of each tensor that is not a float.

    A function that is not inlined would otherwise have gradients for its flags and integers too.
    """
    return tuple([tensor if _is_float(tensor) else ops.stop_gradient(tensor) for tensor in tensors])


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype in (ms.float16, ms.bfloat16, ms.float32, ms.float64)
