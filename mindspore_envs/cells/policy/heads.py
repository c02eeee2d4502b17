"""The heads that an Actor can have: which distribution, and its own Parameter if it has one."""

import math
import numbers
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from mindspore_envs.bridge.copying import CopiesDeeply
from mindspore_envs.bridge.parameters import untrained
from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.policy.distributions import check_epsilon


class Head(CopiesDeeply, nn.Cell):
    def __init__(self) -> None:
        super().__init__(auto_prefix=False)


class Categorical(Head):
    """For Discrete and MultiDiscrete. It takes logits, those of each element one after another.

    The choice is each element's index from 0, whatever the space starts at.
    """


class Bernoulli(Head):
    """For MultiBinary. It takes the logit of each bit. A bit whose mask is false stays 0."""


class Gaussian(Head):
    """For Box. It takes means around [-1, 1], and learns deviations that are the same everywhere.

    The choice is the draw. If all bounds are finite it is scaled onto them; then it is clipped.
    A bound of 1e18 or more counts as infinite, as does the limit of a float or a long integer.

    Args:
        log_std: The logarithm of each deviation at first.

    Attributes:
        log_std: A trained Parameter with an entry for each element, once an Actor has the head.
    """

    _first_log_std: float

    def __init__(self, log_std: float = -0.5) -> None:
        super().__init__()
        if not isinstance(log_std, numbers.Real) or not math.isfinite(log_std):
            raise ValueError(f"log_std must be a finite number, got {log_std!r:.60}.")
        self._first_log_std = float(log_std)


class SquashedGaussian(Head):
    """For a Box with finite bounds, as SAC has it. It takes means, and then log deviations.

    They come as one vector or as a pair, and log deviations are clipped to [-20, 2]. The choice is
    the draw before `tanh`, and `log_prob` is the density of `tanh(choice)` on [-1, 1]. Both the
    action and `log_prob` are differentiable through the draw. The entropy that `score` gives is
    the estimate `-log_prob`.
    """


class EpsilonGreedy(Head):
    """For Discrete and MultiDiscrete. It takes a value for each action, and mostly picks the best.

    Args:
        epsilon: The chance that an element is drawn evenly from all that the mask allows.

    Attributes:
        epsilon: A Parameter that is not trained. Assign a number to it, or use `ops.assign` in a
            graph; compiled functions follow without compiling again.
    """

    epsilon: Any

    def __init__(self, epsilon: float = 0.1) -> None:
        super().__init__()
        check_epsilon(epsilon)
        parameter = untrained(np.array(epsilon, np.float32), "head.epsilon", on_host=False)
        super().__setattr__("epsilon", parameter)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "epsilon":
            check_epsilon(to_numpy(value))
            self.epsilon.set_data(value)
        else:
            super().__setattr__(name, value)


def log_std_of(head: Gaussian, width: int, name: str) -> Parameter:
    """It is made when the head first learns its width."""
    if not hasattr(head, "log_std"):
        head.log_std = Parameter(Tensor(np.full(width, head._first_log_std, np.float32)), name)
    if head.log_std.shape != (width,):
        raise ValueError(
            f"This Gaussian already serves an action of width {head.log_std.shape[0]}, and this "
            f"one has {width}. Give each its own Gaussian()."
        )
    return head.log_std
