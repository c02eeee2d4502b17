"""The base class of heads, and how an Actor takes one into service."""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar

from gymnasium import spaces
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.parameters import is_untrained
from mindspore_envs.cells.spaces.space import Path, Space
from mindspore_envs.policy.soundness import Limit
from mindspore_envs.spaces.field import Shape


class Head(CopiesDeeply, nn.Cell):
    """A distribution over one part of the action, whose parameters are the network's output.

    Subclass it, and write `sample`, `score` and `greedy` in MindSpore operators. That one version
    serves eager calls, graphs, host inference and export. Every tensor may have any leading axes,
    so count axes from the end.

    A *choice* is a draw before it becomes an action. It is a vector with a number for each element
    of the action, except that for `Discrete` it is one number with no axis of its own. For a `Box`
    it is float32, and [-1, 1] is mapped onto finite bounds and then clipped. For a discrete space
    it is int32, and counts from 0 whatever the space starts at.

    Attributes:
        noise: The kind of noise that `sample` is given: `"uniform"`, which is never 0 or 1,
            `"normal"`, `"gumbel"` or `"logistic"`.
        reparameterized: Whether gradients flow through the choice into the action and its
            log-probability, as SAC needs. By default a choice has no gradient.
        space: The `Space` of its part of the action, once an Actor has the head.
    """

    noise = "uniform"
    reparameterized = False
    space: Space
    _is_built = False
    # The range that each of these Parameters must lie in whenever an action is drawn.
    _limits: ClassVar[dict[str, Limit]] = {}

    def __init__(self) -> None:
        super().__init__(auto_prefix=False)

    def build(self, space: Space) -> None:
        """Make what depends on the space, such as Parameters, or raise if it does not suit.

        An Actor calls this once, and then gives the head's Parameters their names.
        """

    def width(self, space: Space) -> int:
        """Return how many of the network's outputs it takes; by default, `space.num_values`."""
        return space.num_values

    def noise_shape(self, space: Space) -> Shape:
        """Return the shape of one row's noise.

        By default it is that of a choice. Gumbel noise has a number for each of `space.num_values`.
        """
        return (space.num_values,) if self.noise == "gumbel" else choice_shape(space)

    def masked(self, output: Tensor, mask: Tensor) -> Any:
        """Return the output with an action mask applied, for the next three methods to take.

        It is called only for a discrete space, if the observation has an `action_mask`. A head that
        does not define it refuses such an observation.

        Args:
            output: The network's output for this part, of shape `(..., width)`.
            mask: A bool tensor of shape `(..., space.num_values)`. False forbids a value.
        """
        _refuse_mask(self.cls_name)

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        """Return a choice, from the output of shape `(..., width)` and float32 noise."""
        raise NotImplementedError

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each row's choice and the entropy, both of shape `(...)`.

        Each is summed over the action's elements.
        """
        raise NotImplementedError

    def greedy(self, output: Tensor) -> Tensor:
        """Return the likeliest choice."""
        raise NotImplementedError

    def squashed(self, choice: Tensor) -> Tensor:
        """Return what is mapped onto the bounds of a `Box`; by default, the choice itself."""
        return choice

    def log_prob_of_sample(self, output: Tensor, choice: Tensor) -> Tensor:
        """Return the log-probability of what `sample` has just given; by default, from `score`."""
        return self.score(output, choice)[0]


@ops.constexpr
def _refuse_mask(name: str) -> None:
    raise TypeError(
        f'The observation has an "action_mask", which the head {name} would ignore. Give it a '
        "method masked(output, mask), or subclass heads.Categorical."
    )


def choice_shape(space: Space) -> Shape:
    """The shape of one row's choice, as a head has it."""
    is_number = isinstance(space.gymnasium, spaces.Discrete)
    return () if is_number else (math.prod(space.feature_shape),)


def settings_of(head: Head) -> list[tuple[Parameter, Limit]]:
    """Its Parameters that must lie in a range, and those ranges."""
    return [(getattr(head, name), limit) for name, limit in head._limits.items()]


def built(heads: Mapping[Path, Head], leaves: Mapping[Path, Space]) -> dict[Path, Head]:
    """A head for each part of an action, built for its space, and with its Parameters named.

    Where one head is given for several parts, the later ones get copies. Each learns for itself,
    and they share only settings such as `epsilon`. Two Actors that are given one head share all.
    """
    named = {id(x) for head in heads.values() if head._is_built for x in head.get_parameters()}
    own: dict[Path, Head] = {}
    for at, (path, head) in enumerate(heads.items()):
        if any(head is earlier for earlier in list(heads.values())[:at]):
            head = _copy(head, [x for x in head.get_parameters() if is_untrained(x)])
        elif head._is_built and head.space.gymnasium != leaves[path].gymnasium:
            head = _copy(head, list(head.get_parameters()))
        own[path] = head
    for path, head in own.items():
        if not head._is_built:
            head.build(leaves[path])
            head.space, head._is_built = leaves[path], True
        for name, parameter in head.parameters_and_names():
            if id(parameter) not in named:
                parameter.name = ".".join(map(str, ("head", *path, name)))
                named.add(id(parameter))
    return own


def _copy(head: Head, shared: list[Parameter]) -> Head:
    twin = copy.deepcopy(head, {id(parameter): parameter for parameter in shared})
    twin._is_built = False
    return twin
