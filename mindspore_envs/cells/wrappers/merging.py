"""Giving every rank of a data-parallel run the statistics of all."""

import numpy as np
from mindspore import nn

from mindspore_envs.bridge.ranks import gathered
from mindspore_envs.bridge.runtime import outside_graphs
from mindspore_envs.cells.wrappers.running_mean_std import RunningMeanStd, parameters_of
from mindspore_envs.core.nests import Array
from mindspore_envs.transforms.moments import Moments, as_moments


@outside_graphs
def merge_statistics(cell: nn.Cell, /) -> None:
    """Give each normaliser in a Cell the statistics of the rows that all ranks have counted.

    Every rank of a data-parallel run must call it at the same point, outside any compiled function.
    With one process it changes nothing.

    Args:
        cell: An environment with its wrapper cells, or any Cell that holds a `RunningMeanStd`.

    Raises:
        TypeError: `cell` is not a Cell.
        ValueError: The ranks loaded different statistics, so the rows that they share are unknown.

    Example:
        >>> env = ObsNormEnv(make("CartPole-v1", 4))
        >>> _ = env.reset()
        >>> merge_statistics(env)
        >>> int(env.statistics.count)  # With two ranks, this would be 8.
        4
    """
    if not isinstance(cell, nn.Cell):
        raise TypeError(f"cell must be an environment or another Cell, got {type(cell).__name__}.")
    held = [each for _, each in cell.cells_and_names() if isinstance(each, RunningMeanStd)]
    parameters = [x for each in held for x in parameters_of(each)]
    if not parameters:
        return
    # What a Parameter was last set to is what the ranks have in common, and must count only once.
    own = [x.given for x in parameters] + [x.asnumpy() for x in parameters]
    ranks = [_split_like(own, row) for row in gathered(np.concatenate(own, None))]
    common, merged = ranks[0][: len(held)], ranks[0][len(held) :]
    for other in ranks[1:]:
        if not all(map(Moments.equals, common, other)):
            raise ValueError(
                "The ranks loaded different statistics, so it is not known which rows they share. "
                "Load the same checkpoint on every rank, or save straight after merge_statistics."
            )
        merged = list(map(Moments.joined, merged, common, other[len(held) :]))
    for parameter, values in zip(parameters, [x for each in merged for x in each], strict=True):
        parameter.set_data(values)


def _split_like(arrays: list[Array], row: Array) -> list[Moments]:
    parts = np.split(row, np.cumsum([array.size for array in arrays[:-1]]))
    return as_moments([part.reshape(x.shape) for part, x in zip(parts, arrays, strict=True)])
