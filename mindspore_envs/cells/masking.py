"""Zeroing or replacing some rows of a nest of tensors."""

from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import concatenated, put_together, take_apart
from mindspore_envs.core.nests import Nest


def forget_where(done: Tensor, state: Nest) -> Nest:
    """Zero the rows that are flagged, such as those of a state whose episodes ended."""
    outline, tensors = take_apart(state)
    kept: tuple[Tensor, ...] = ()
    for tensor in tensors:
        ended = done.reshape(_row_shape(done.shape, tensor.shape))
        kept = concatenated(kept, (ops.masked_fill(tensor, ended, ops.zeros((), tensor.dtype)),))
    return put_together(outline, kept)


def rows_where(flags: Tensor, flagged: Nest, others: Nest) -> Nest:
    """Return the flagged rows of one nest, and the other rows of a nest of the same form."""
    outline, tensors = take_apart(flagged)
    rest = take_apart(others)[1]
    chosen: tuple[Tensor, ...] = ()
    for at in range(len(tensors)):
        shape = tensors[at].shape
        is_flagged = ops.broadcast_to(flags.reshape(_row_shape(flags.shape, shape)), shape)
        chosen = concatenated(chosen, (ops.select(is_flagged, tensors[at], rest[at]),))
    return put_together(outline, chosen)


@ops.constexpr
def _row_shape(batch_shape: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    if shape[: len(batch_shape)] != batch_shape:
        raise ValueError(
            f"Each tensor of a policy's state must begin with the batch axis {batch_shape}, "
            f"got {shape}. Transpose it inside the policy."
        )
    return batch_shape + (1,) * (len(shape) - len(batch_shape))
