"""A network of nests as one of tensors, which is what an export takes and gives."""

import contextlib
from collections.abc import Iterator

import numpy as np
from mindspore import Tensor, nn

from mindspore_envs.bridge.outline import Outline, Tensors, put_together, take_apart, tensors_of
from mindspore_envs.core.nests import Array, Nest, leaves, map_leaves


class FlatNetwork(nn.Cell):
    """Wraps a network of nests as one of flat tensors, since the export takes no dicts.

    `outline` is that of the network's arguments.
    """

    def __init__(self, network: nn.Cell, outline: Outline) -> None:
        super().__init__(auto_prefix=False)
        self.network, self._outline = network, outline

    def construct(self, *tensors: Tensor) -> Tensors:
        return tensors_of(self.nest(*tensors))

    def nest(self, *tensors: Tensor) -> Nest:
        """Call the network, and return its results as the nest that it gives."""
        return self.network(*put_together(self._outline, tensors))

    @contextlib.contextmanager
    def for_compiling(self) -> Iterator["FlatNetwork"]:
        """Yield a twin to compile, and then empty it.

        The compiler never frees a Cell that takes `*args`.
        """
        twin = FlatNetwork(self.network, self._outline)
        try:
            yield twin
        finally:
            del twin.network


def flattened(network: nn.Cell, arguments: tuple[Nest, ...]) -> FlatNetwork:
    """Return the flat form of a network that takes nests like these, of arrays or `None`."""
    tensors = map_leaves(lambda x: x if x is None else Tensor(np.array(x)), arguments)
    return FlatNetwork(network, take_apart(tensors)[0])


def arrays_in(arguments: Nest) -> list[Array]:
    """Return the inputs of a flat network."""
    return [leaf for leaf in leaves(arguments) if leaf is not None]


def cells_of(*networks: nn.Cell) -> list[nn.Cell]:
    """Return these Cells and all that they hold, each once."""
    return list({id(x): x for network in networks for _, x in network.cells_and_names()}.values())


@contextlib.contextmanager
def keeping_modes(*networks: nn.Cell) -> Iterator[None]:
    """Put each Cell back in its present training mode when this context ends."""
    modes = [(cell, cell.training) for cell in cells_of(*networks)]
    try:
        yield
    finally:
        for cell, is_training in modes:
            cell.add_flags(training=is_training)
