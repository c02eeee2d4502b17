"""Making a nest from another: with a function applied to each tensor, or with a part replaced."""

from collections.abc import Callable
from typing import Any

from mindspore import ops

from mindspore_envs.bridge.outline import compiling, literal
from mindspore_envs.bridge.tensors import as_variable
from mindspore_envs.core.nests import Nest


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Apply a function to each leaf of nested dicts, tuples and lists, in a graph or eagerly.

    Args:
        function: It takes a leaf of `nest`, and then the matching leaf of each other nest.
        nest: A tensor, or a dict, tuple or list of nests. A `None` in it stays as it is.
        others: Further nests of the same structure.

    Returns:
        A nest of the same structure, with the function's results as its leaves.

    Raises:
        ValueError: The nests differ in structure.

    Example:
        >>> steps = {"reward": ops.ones((8, 4)), "info": {"terminated": ops.zeros((8, 4))}}
        >>> merged = map_nest(lambda x: x.reshape(-1), steps)
        >>> merged["info"]["terminated"].shape
        (32,)
    """
    for other in others:
        _check_alike(_form(nest), _form(other))
    if isinstance(nest, dict):
        return {
            literal(key).value: map_nest(function, nest[key], *[other[key] for other in others])
            for key in nest
        }
    if isinstance(nest, (tuple, list)):
        parts = [
            map_nest(function, nest[at], *[other[at] for other in others])
            for at in range(len(nest))
        ]
        if not compiling() and hasattr(nest, "_fields"):  # A graph cannot hold a named tuple.
            return type(nest)(*parts)
        return parts if isinstance(nest, list) else tuple(parts)
    return None if nest is None else function(nest, *others)


def replaced(nest: dict[str, Nest], key: str, value: Nest) -> dict[str, Nest]:
    """Return a copy of a dict, in which one key has another value."""
    keys = tuple(nest.keys())
    return as_variable({literal(each).value: value if each == key else nest[each] for each in keys})


def _form(nest: Nest) -> Any:
    if isinstance(nest, dict):
        return tuple(nest.keys())
    return len(nest) if isinstance(nest, (tuple, list)) else -1


@ops.constexpr(check=False)
def _check_alike(first: Any, second: Any) -> None:
    first, second = map(_described, (first, second))
    if first != second:
        raise ValueError(f"map_nest needs nests of one structure, and got {first} and {second}.")


def _described(form: Any) -> str:
    if isinstance(form, tuple):
        return f"a dict of {sorted(form, key=str)}"
    return "a leaf" if form < 0 else f"a sequence of {form}"
