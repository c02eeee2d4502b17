"""The distributions that an `Actor` can draw its actions from, and the base of one's own."""

from mindspore_envs.cells.heads.base import Head
from mindspore_envs.cells.heads.library import (
    Bernoulli,
    Categorical,
    Deterministic,
    EpsilonGreedy,
    Gaussian,
    SquashedGaussian,
)

__all__ = [
    "Bernoulli",
    "Categorical",
    "Deterministic",
    "EpsilonGreedy",
    "Gaussian",
    "Head",
    "SquashedGaussian",
]
