"""What a cell asks of the NumPy object behind it, and what comes back."""

from typing import Any, NamedTuple, Protocol

from mindspore_envs.core.nests import Array, Nest


class Step(NamedTuple):
    observation: Nest
    reward: Array
    done: Array


class Transition(NamedTuple):
    observation: Nest
    reward: Array
    done: Array
    info: dict[str, Nest]

    def without_info(self) -> Step:
        return Step(self.observation, self.reward, self.done)


class Moves(Protocol):
    """The methods of `Environment` that work in a graph, on arrays instead of tensors.

    Arguments are only borrowed. Results may be views, which are good until the next call. Each
    implementation comes with a *preview*, which stands in while a graph compiles. A preview moves
    nothing, makes the checks that need only shapes and dtypes, and gives blank results.
    """

    def reset(self, ids: Any = None, options: dict[str, Any] | None = None) -> Nest: ...

    def reset_where(self, mask: Any) -> Nest: ...

    def step(self, action: Nest, ids: Any = None) -> Step: ...

    def step_with_info(self, action: Nest, ids: Any = None) -> Transition: ...

    def send(self, action: Nest, ids: Any = None) -> None: ...

    def recv(self) -> Transition: ...

    def restore(self, snapshot: Any, rows: Any = None, ids: Any = None) -> Nest: ...
