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
    """The base class of heads: a distribution over one part of the action.

    The network's output gives the distribution's parameters. Subclass `Head`, and write `sample`,
    `score` and `greedy` in MindSpore operators. That one version serves eager calls, graphs, host
    inference and export. Every tensor may have any leading axes, so count axes from the end.

    A *choice* is a draw before it becomes an action. It is a vector with a number for each element
    of the action, except that for `Discrete` it is one number with no axis of its own. For a `Box`
    it is float32, and [-1, 1] is mapped onto finite bounds and then clipped. For a discrete space
    it is int32, and counts from 0 whatever the space starts at.

    Attributes:
        noise: The kind of noise that `sample` is given: `"uniform"`, which is never 0 or 1,
            `"normal"`, `"gumbel"` or `"logistic"`.
        reparameterized: Whether gradients flow through the choice into the action and its
            log-probability, as SAC needs. By default a choice has no gradient.
        space: The `Space` of its part of the action, once an `Actor` has the head.

    Example:
        >>> class UnitNormal(heads.Head):
        ...     noise = "normal"
        ...
        ...     def sample(self, output, noise):
        ...         return output + noise
        ...
        ...     def score(self, output, choice):
        ...         log_density = -0.5 * (choice - output) ** 2 - 0.9189
        ...         return log_density.sum(-1), (0 * output + 1.4189).sum(-1)
        ...
        ...     def greedy(self, output):
        ...         return output
        >>> actor = Actor(nn.Dense(3, 2), Space(spaces.Box(-1, 1, (2,))), UnitNormal())
        >>> action, extras = actor(ops.ones((8, 3)))
        >>> action.shape, extras["log_prob"].shape
        ((8, 2), (8,))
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
        """Make what depends on the space, such as Parameters, or raise if the space does not suit.

        An `Actor` calls this once, and then gives the head's Parameters their names. By default it
        does nothing.

        Args:
            space: The `Space` of this head's part of the action.

        Example:
            >>> head = heads.Gaussian()
            >>> head.build(Space(spaces.Box(-1, 1, (2,))))
            >>> head.log_std.shape
            (2,)
        """

    def width(self, space: Space) -> int:
        """Say how many of the network's outputs the head takes.

        Args:
            space: The `Space` of this head's part of the action.

        Returns:
            The length of the last axis of `output`. By default it is `space.num_values`.

        Example:
            >>> heads.SquashedGaussian().width(Space(spaces.Box(-1, 1, (3,))))
            6
        """
        return space.num_values

    def noise_shape(self, space: Space) -> Shape:
        """Say what shape of noise `sample` needs for one row.

        Args:
            space: The `Space` of this head's part of the action.

        Returns:
            A tuple of lengths. By default it is the shape of a choice, or for Gumbel noise
            `(space.num_values,)`.

        Example:
            >>> heads.Gaussian().noise_shape(Space(spaces.Box(-1, 1, (2, 3))))
            (6,)
        """
        return (space.num_values,) if self.noise == "gumbel" else choice_shape(space)

    def masked(self, output: Tensor, mask: Tensor) -> Any:
        """Apply an action mask to the network's output.

        It is called only for a discrete space, and only if the observation has an `action_mask`.

        Args:
            output: The network's output for this part, float32 of shape `(..., width)`.
            mask: A bool tensor of shape `(..., space.num_values)`. False forbids a value.

        Returns:
            What `sample`, `score` and `greedy` are then given as `output`.

        Raises:
            TypeError: The head does not override this method, and so would ignore the mask.

        Example:
            >>> head = heads.Categorical()
            >>> head.build(Space(spaces.Discrete(3)))
            >>> logits = head.masked(Tensor([0.0, 1.0, 9.0]), Tensor([True, True, False]))
            >>> int(head.greedy(logits))
            1
        """
        _refuse_mask(self.cls_name)

    def sample(self, output: Tensor, noise: Tensor) -> Tensor:
        """Turn the network's output and some noise into a choice. A subclass must define this.

        It calls no random operator itself, so that the draws are the same wherever the policy runs.

        Args:
            output: The network's output for this part, float32 of shape `(..., width)`.
            noise: Float32 noise of the kind that the attribute `noise` names, with the same leading
                axes followed by `noise_shape`.

        Returns:
            The choice, of shape `(..., elements)`, or `(...)` for `Discrete`.

        Example:
            >>> heads.Deterministic(std=0.5).sample(Tensor([0.25]), noise=Tensor([1.0])).tolist()
            [0.75]
        """
        raise NotImplementedError

    def score(self, output: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        """Work out each row's log-probability and entropy. A subclass must define this.

        Args:
            output: The network's output for this part, float32 of shape `(..., width)`.
            choice: A choice for each row, as `sample` gives it.

        Returns:
            `(log_prob, entropy)`, both float32 of shape `(...)`, and each summed over the action's
            elements.

        Example:
            >>> head = heads.Categorical()
            >>> head.build(Space(spaces.Discrete(4)))
            >>> log_prob, entropy = head.score(ops.zeros(4), choice=Tensor(2))
            >>> round(float(log_prob.exp()), 3), round(float(entropy.exp()), 3)
            (0.25, 4.0)
        """
        raise NotImplementedError

    def greedy(self, output: Tensor) -> Tensor:
        """Return the likeliest choice. A subclass must define this.

        Args:
            output: The network's output for this part, float32 of shape `(..., width)`.

        Returns:
            The choice, in the shape that `sample` gives.

        Example:
            >>> heads.Bernoulli().greedy(Tensor([-1.0, 2.0])).tolist()
            [False, True]
        """
        raise NotImplementedError

    def squashed(self, choice: Tensor) -> Tensor:
        """Turn a choice into the value that is mapped from [-1, 1] onto the bounds of a `Box`.

        Args:
            choice: A float32 choice of shape `(..., elements)`.

        Returns:
            A float32 tensor of the same shape. By default it is the choice itself.

        Example:
            >>> heads.SquashedGaussian().squashed(Tensor([-50.0, 0.0, 50.0])).tolist()
            [-1.0, 0.0, 1.0]
        """
        return choice

    def log_prob_of_sample(self, output: Tensor, choice: Tensor) -> Tensor:
        """Work out the log-probability of the choice that `sample` has just given.

        By default it comes from `score`. Override it where knowing that the choice is fresh allows
        a more accurate value or gradient.

        Args:
            output: What `sample` was given.
            choice: What `sample` returned.

        Returns:
            A float32 tensor of shape `(...)`.

        Example:
            >>> head = heads.Bernoulli()
            >>> log_prob = head.log_prob_of_sample(ops.zeros(2), Tensor([0, 1]))
            >>> round(float(log_prob.exp()), 3)
            0.25
        """
        return self.score(output, choice)[0]


@ops.constexpr
def _refuse_mask(name: str) -> None:
    raise TypeError(
        f'The observation has an "action_mask", which the head {name} would ignore. Give it a '
        "method masked(output, mask), or subclass heads.Categorical."
    )


def choice_shape(space: Space) -> Shape:
    """Return the shape of one row's choice: `()` for Discrete, and otherwise a flat vector's."""
    is_number = isinstance(space.gymnasium, spaces.Discrete)
    return () if is_number else (math.prod(space.feature_shape),)


def settings_of(head: Head) -> list[tuple[Parameter, Limit]]:
    """Return the head's Parameters that must lie in a range, each with its range."""
    return [(getattr(head, name), limit) for name, limit in head._limits.items()]


def built(heads: Mapping[Path, Head], leaves: Mapping[Path, Space]) -> dict[Path, Head]:
    """Return a head for each part of an action, built for its space and with its Parameters named.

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
