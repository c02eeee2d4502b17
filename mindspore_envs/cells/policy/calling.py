"""Calling a user's policy the same way in `Rollout` and `evaluate`."""

from typing import Any

from mindspore import ops

from mindspore_envs.cells.spaces.space import Space, leaves_of, parts_in
from mindspore_envs.core.nests import Nest


def tuple_depth(space: Space) -> int:
    """How many tuples an action begins with; one more means that extras came with it."""
    parts = parts_in(space)
    return 1 + tuple_depth(parts[0]) if parts and isinstance(parts, tuple) else 0


def _depth(value: Nest) -> int:
    return 1 + _depth(value[0]) if isinstance(value, tuple) else 0


def act(policy: Any, action_depth: int, observation: Nest, state: Nest) -> tuple[Nest, Nest, Nest]:
    """`(action, state, extras)` from a policy of any of the three forms."""
    if state is not None:
        result = policy(observation, state)
        if not isinstance(result, tuple) or len(result) != 3:
            raise TypeError("A recurrent policy must return (action, state, extras).")
        action, state, extras = result
    else:
        result = policy(observation)
        if _depth(result) <= action_depth:
            return result, None, {}
        if len(result) != 2:
            raise TypeError("A policy must return action or (action, extras).")
        action, extras = result
    if not isinstance(extras, dict):
        raise TypeError("A policy's extras must be a dict of tensors.")
    return action, state, extras


def check_acts_in(actors: Space, environments: Space) -> None:
    def described(whole: Space) -> list[Any]:
        return [(path, leaf.gymnasium, leaf.np_dtype) for path, leaf in leaves_of(whole).items()]

    if described(actors) != described(environments):
        raise ValueError(
            f"The Actor acts in {actors.gymnasium}, and the environment takes "
            f"{environments.gymnasium}. Build it with this environment's action_space."
        )


@ops.constexpr
def check_memory_is_private(turn_based: bool, is_recurrent: bool) -> bool:
    if turn_based and is_recurrent:
        raise ValueError(
            "A recurrent policy cannot play a game in turns: its one state for an instance would "
            "show each player what the others saw. Use a policy without a state."
        )
    return True


def ordered_like(model: Nest, nest: Nest) -> Nest:
    """`nest` with its dicts in the order of `model`'s, as far as the two have the same keys."""
    if isinstance(model, dict) and isinstance(nest, dict):
        keys = tuple(model.keys())
        if _same_keys(keys, tuple(nest.keys())):
            return {key: ordered_like(model[key], nest[key]) for key in keys}
    are_sequences = isinstance(model, (tuple, list)) and isinstance(nest, (tuple, list))
    if are_sequences and len(model) == len(nest):
        return tuple([ordered_like(model[at], nest[at]) for at in range(len(model))])
    return nest


@ops.constexpr
def _same_keys(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return set(first) == set(second)
