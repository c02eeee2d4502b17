"""Applying a function to every tensor of a nest."""

from collections.abc import Callable
from typing import Any

from mindspore import ops

from mindspore_envs.bridge.outline import as_key, compiling
from mindspore_envs.core.nests import Nest


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """`nest` with `function` applied to each leaf of its dicts, tuples and lists.

    It works in a graph and eagerly. With further nests of the same structure, `function` takes the
    matching leaf of each. A `None` stays as it is.
    """
    for other in others:
        _check_alike(_form(nest), _form(other))
    if isinstance(nest, dict):
        return {
            as_key(key): map_nest(function, nest[key], *[other[key] for other in others])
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
