"""Checking that what a wrapper's `observation` hook gives is what its space declares."""

from typing import Any

from mindspore import ops

from mindspore_envs.cells.spaces.space import Path, Space, each_field, parts_in
from mindspore_envs.core.nests import Nest

_REMEDY = "Set its observation_space after super().__init__(env)"


def check_hooked(wrapper: str, space: Space, observation: Nest) -> bool:
    """Raise unless the observation has the space's feature shapes. It works in a graph."""
    is_nest = isinstance(observation, (dict, tuple, list))
    _check_nesting(wrapper, is_nest, len(parts_in(space)) > 0)
    return _check_shapes(wrapper, each_field(_shapes, space, observation))


def _shapes(leaf: Space, x: Any, path: Path) -> Any:
    return x.shape, leaf.feature_shape


@ops.constexpr(check=False)
def _check_nesting(wrapper: str, is_nest: bool, has_parts: bool) -> bool:
    if is_nest != has_parts:
        given, declared = ("several", "one") if is_nest else ("one", "several")
        raise ValueError(
            f"{wrapper}.observation gives {given} tensor{'s' * is_nest}, and its space declares "
            f"{declared}. {_REMEDY}."
        )
    return True


@ops.constexpr(check=False)
def _check_shapes(wrapper: str, pairs: Any) -> bool:
    for shape, declared in pairs:
        if tuple(shape[max(0, len(shape) - len(declared)) :]) != tuple(declared):
            raise ValueError(
                f"{wrapper}.observation gives the shape {shape}, which does not end in its "
                f"space's {declared}. {_REMEDY}, and count axes from the end."
            )
    return True
