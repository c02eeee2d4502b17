"""The distributions that an `Actor` can draw its actions from."""

from mindspore_envs.cells.policy.heads import (
    Bernoulli,
    Categorical,
    EpsilonGreedy,
    Gaussian,
    SquashedGaussian,
)

__all__ = ["Bernoulli", "Categorical", "EpsilonGreedy", "Gaussian", "SquashedGaussian"]
