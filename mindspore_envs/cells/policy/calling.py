"""Calling a user's policy the same way in `Rollout` and `evaluate`."""

from typing import Any

import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.bridge.outline import Outline, constants_in, forms_in, literal
from mindspore_envs.bridge.tensors import as_variable
from mindspore_envs.cells.spaces.space import Space, leaves_of, parts_in
from mindspore_envs.core.nests import Nest, leaves


def tuple_depth(space: Space) -> int:
    """Return how many nested tuples an action of this space begins with.

    If a policy's result begins with more, it is `(action, extras)`.
    """
    parts = parts_in(space)
    return 1 + tuple_depth(parts[0]) if parts and isinstance(parts, tuple) else 0


def _depth(value: Nest) -> int:
    return 1 + _depth(value[0]) if isinstance(value, tuple) else 0


def called(function: Any, observation: Nest, state: Nest, context: Nest) -> Any:
    """Call a policy or a network, passing the state and the context only if they are given."""
    if context is None:
        return function(observation) if state is None else function(observation, state)
    if state is None:
        return function(observation, context=context)
    return function(observation, state, context=context)


def given_arguments(observation: Nest, state: Nest, context: Nest) -> tuple[Nest, ...]:
    """Return the arguments for a Cell's `construct`, up to the last that was given."""
    if context is not None:
        return as_variable(observation), as_variable(state), as_context(context)
    return tuple([as_variable(x) for x in (observation, state)[: 1 + (state is not None)]])


def as_context(context: Nest) -> Nest:
    """Convert a context's leaves to tensors, outside a graph. A list of numbers is one leaf."""
    if isinstance(context, Tensor) or context is None:
        return context
    if isinstance(context, dict):
        return as_variable({key: as_context(part) for key, part in context.items()})
    if isinstance(context, (tuple, list)) and not all(map(np.isscalar, leaves(context))):
        return as_variable(tuple(map(as_context, context)))
    array = np.asarray(context)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"context must be a tensor, or a nest of them, got {context!r:.60}.")
    # NumPy's default would not fit the network's weights.
    return Tensor(np.array(array, np.float32 if array.dtype == np.float64 else None, order="C"))


@ops.constexpr(check=False)
def check_context(outline: Outline, batch_shape: tuple[int, ...]) -> bool:
    """Raise unless each leaf of a context is a tensor with a row for each instance."""
    for constant in constants_in(outline):
        if constant is not None or len(outline) > 1:  # `None` by itself is no context.
            raise TypeError(f"context must hold only tensors, and holds {constant!r:.60}.")
    for shape, _ in forms_in(outline):
        if tuple(shape[: len(batch_shape)]) != tuple(batch_shape):
            raise ValueError(
                f"Each tensor of the context must have a row for each of the {batch_shape[0]} "
                f"instances, and one has the shape {shape}. Repeat a value that they share, "
                "or keep it in a Parameter."
            )
    return True


def act(
    policy: Any, action_depth: int, observation: Nest, state: Nest, context: Nest
) -> tuple[Nest, Nest, Nest]:
    """Call a policy of any of the three forms, and return `(action, state, extras)`."""
    result = called(policy, observation, state, context)
    if state is not None:
        if not isinstance(result, tuple) or len(result) != 3:
            raise TypeError("A recurrent policy must return (action, state, extras).")
        action, state, extras = result
    else:
        if _depth(result) <= action_depth:
            return result, None, {}
        if len(result) != 2:
            raise TypeError("A policy must return action or (action, extras).")
        action, extras = result
    if not isinstance(extras, dict):
        raise TypeError("A policy's extras must be a dict of tensors.")
    return action, state, extras


def acts_in(actors: Space, environments: Space) -> bool:
    """Return whether an Actor's action space is an environment's, apart from the batch shape."""

    def described(whole: Space) -> list[Any]:
        return [(path, leaf.gymnasium, leaf.np_dtype) for path, leaf in leaves_of(whole).items()]

    return described(actors) == described(environments)


def check_acts_in(actors: Space, environments: Space) -> None:
    if not acts_in(actors, environments):
        raise ValueError(
            f"The Actor acts in {actors.gymnasium}, and the environment takes "
            f"{environments.gymnasium}. Build it with this environment's action_space."
        )


@ops.constexpr
def check_memory_is_private(turn_based: bool, is_recurrent: bool) -> bool:
    """Refuse a recurrent policy in a game in turns, where the players would share its state."""
    if turn_based and is_recurrent:
        raise ValueError(
            "A recurrent policy cannot play a game in turns: its one state for an instance would "
            "show each player what the others saw. Use a policy without a state."
        )
    return True


def ordered_like(model: Nest, nest: Nest) -> Nest:
    """Return `nest` with its dicts in the order of `model`'s, where the two have the same keys."""
    if isinstance(model, dict) and isinstance(nest, dict):
        keys = tuple(model.keys())
        if _same_keys(keys, tuple(nest.keys())):
            return {literal(key).value: ordered_like(model[key], nest[key]) for key in keys}
    are_sequences = isinstance(model, (tuple, list)) and isinstance(nest, (tuple, list))
    if are_sequences and len(model) == len(nest):
        return tuple([ordered_like(model[at], nest[at]) for at in range(len(model))])
    return nest


@ops.constexpr
def _same_keys(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return set(first) == set(second)
