"""Checking that what a wrapper's `observation` hook gives is what its space declares."""

from typing import Any

from mindspore import ops

from mindspore_envs.cells.spaces.space import Path, Space, each_field, parts_in
from mindspore_envs.core.nests import Nest

_REMEDY = "Set its observation_space after super().__init__(env)"


def as_declared(wrapper: str, space: Space, observation: Nest) -> Nest:
    """Return the observation, if it has the space's parts and shapes. It works in a graph."""
    _check_parts(wrapper, _keys_of(observation), _keys_of(parts_in(space)))
    _check_shapes(wrapper, each_field(_shapes, space, observation))
    return observation


def _keys_of(nest: Nest) -> tuple[Any, ...]:
    if isinstance(nest, dict):
        return tuple(nest.keys())
    return tuple(range(len(nest))) if isinstance(nest, (tuple, list)) else ()


def _shapes(leaf: Space, x: Any, path: Path) -> Any:
    return x.shape, leaf.feature_shape


@ops.constexpr(check=False)
def _check_parts(wrapper: str, given: tuple[Any, ...], declared: tuple[Any, ...]) -> bool:
    if set(given) != set(declared):
        first, second = (f"the parts {list(x)}" if x else "one tensor" for x in (given, declared))
        raise ValueError(
            f"{wrapper}.observation gives {first}, and its space declares {second}. {_REMEDY}."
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
