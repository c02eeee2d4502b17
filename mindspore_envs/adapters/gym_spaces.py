"""Gym's and mjlab's spaces as Gymnasium's. Neither is a dependency, so they are known by name."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mindspore_envs.spaces.field import GymSpace


def converted(space: Any) -> GymSpace:
    if isinstance(space, gymnasium.Space):
        return space
    kinds = {base.__name__ for base in type(space).__mro__}
    if "Box" in kinds:
        low, high = (np.full(space.shape, bound, space.dtype) for bound in (space.low, space.high))
        return spaces.Box(low, high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return spaces.Tuple([converted(part) for part in space.spaces])
    if "Dict" in kinds:
        return spaces.Dict([(key, converted(part)) for key, part in space.spaces.items()])
    # The rest have no tensor form, but one of `wrappers` may yet encode them or leave them out.
    if "Sequence" in kinds:
        return spaces.Sequence(converted(space.feature_space))
    if "Graph" in kinds:
        edges: Any = None if space.edge_space is None else converted(space.edge_space)
        nodes: Any = converted(space.node_space)
        return spaces.Graph(nodes, edges)
    if "Text" in kinds:
        letters = frozenset(space.character_set)
        return spaces.Text(space.max_length, min_length=space.min_length, charset=letters)
    if "Space" in kinds:
        return gymnasium.Space()
    raise TypeError(
        f"{space!r:.60} is not a space of Gym or Gymnasium. Have the environment declare one, "
        "such as a Box, or a Tuple for several parts."
    )
