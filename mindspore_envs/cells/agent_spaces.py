"""The spaces of an environment with several agents: their axis is part of the batch shape."""

from mindspore_envs.cells.space import Space
from mindspore_envs.spaces.agents import one_agents


def per_agent(space: Space, agents: int, shared: tuple[str, ...] = ()) -> Space:
    """`space` with each part's leading axis moved into its batch shape, except `shared` keys."""
    if not agents:
        return space
    if space._parts:
        parts = [
            part if key in shared else per_agent(part, agents)
            for key, part in zip(space._keys, space._parts, strict=True)
        ]
        is_whole = all(part.batch_shape != space.batch_shape for part in parts) and not shared
        return Space._of_parts(
            space._joined(tuple(parts)), space.batch_shape + (agents,) * is_whole
        )
    if space.feature_shape[:1] != (agents,):
        return space
    view = Space(one_agents(space._field), (*space.batch_shape, agents), narrow=space._narrow)
    view._sampler.whole = space._sampler  # A smaller agent is then never drawn another's action.
    return view
