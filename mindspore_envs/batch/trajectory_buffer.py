"""The arrays through which a policy reaches the instances, and a whole rollout leaves them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mindspore_envs.batch.table import allocate_like, private_memory
from mindspore_envs.core.nests import Array, Nest, blank, map_leaves


class TrajectoryBuffer(NamedTuple):
    """The inputs and results of a whole rollout, as the table holds those of one step.

    Attributes:
        weights: The policy's weights, which are the same for all instances.
        start: What the policy sees and remembers at first, with a row for each instance.
        end: What it remembers after the last step, with a row for each instance.
        record: The trajectory, with axes of time and of instances. `record["results"]` is a
            `Transition`, with some keys of info. Its observations begin at index 1, which leaves
            room for the first.
    """

    weights: list[Array]
    start: list[Array]
    end: list[Array]
    record: dict[str, Nest]

    def _by_row(self, change: Callable[[Array, int], Array]) -> "TrajectoryBuffer":
        """Apply `change(array, axis)` to each array that has an axis of instances."""
        start, end = map_leaves(lambda array: change(array, 0), (self.start, self.end))
        record = map_leaves(lambda array: change(array, 1), self.record)
        return TrajectoryBuffer(self.weights, start, end, record)

    def allocate(
        self, size: int, allocate: Callable[[int], Any] = private_memory
    ) -> "TrajectoryBuffer":
        """Allocate a buffer for `size` instances. This one holds blanks, with no axis for them."""

        def widened(array: Array, axis: int) -> Array:
            return blank((*array.shape[:axis], size, *array.shape[axis:]), array.dtype)

        return allocate_like(self._by_row(widened), allocate)

    def part(self, rows: slice) -> "TrajectoryBuffer":
        """Return a buffer that is a view of some instances of this one."""
        return self._by_row(lambda array, axis: array[:, rows] if axis else array[rows])

    @property
    def inputs(self) -> list[Array]:
        return self.weights + self.start

    @property
    def outputs(self) -> Nest:
        return self.end, self.record
