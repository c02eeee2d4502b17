"""The spaces of an environment with several agents: their axis is part of the batch shape."""

from gymnasium.vector.utils import batch_space

from mindspore_envs.cells.spaces.space import (
    Space,
    before_split,
    of_parts,
    parts_in,
    split_by_agent,
)
from mindspore_envs.core.nests import leaves, map_leaves
from mindspore_envs.spaces.field import GymSpace
from mindspore_envs.spaces.layout import space_of


def per_agent(space: Space, agents: int, shared: tuple[str, ...] = ()) -> Space:
    """Move the agent axis of each part, except the `shared` keys, into its batch shape."""
    if not agents:
        return space
    if parts := parts_in(space):
        split = map_leaves(lambda part: per_agent(part, agents), parts)
        for key in shared:
            if key in parts:
                split[key] = parts[key]
        is_whole = not shared and all(
            part.batch_shape != space.batch_shape for part in leaves(split)
        )
        return of_parts(split, space.batch_shape + (agents,) * is_whole)
    return split_by_agent(space) if space.feature_shape[:1] == (agents,) else space


def instance_space(space: Space, batched: bool) -> GymSpace:
    """Return the Gymnasium space of one instance, with any agent axis back in its shape."""
    if parts := parts_in(space):
        return space_of(map_leaves(lambda part: instance_space(part, batched), parts))
    if (whole := before_split(space)) is not None:
        return whole
    has_agents = len(space.batch_shape) > batched
    return batch_space(space.gymnasium, space.batch_shape[-1]) if has_agents else space.gymnasium
