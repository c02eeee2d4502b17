"""The distributions that an `Actor` can draw its actions from."""

from mindspore_envs.cells.heads import (
    Bernoulli,
    Categorical,
    EpsilonGreedy,
    Gaussian,
    SquashedGaussian,
)

__all__ = ["Bernoulli", "Categorical", "EpsilonGreedy", "Gaussian", "SquashedGaussian"]
