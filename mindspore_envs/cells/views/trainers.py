"""What the views for trainers have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.bridge.tensors import to_numpy
from mindspore_envs.cells.views.arrays import Viewed
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.agents import AGENT_INFO
from mindspore_envs.spaces.field import Field
from mindspore_envs.spaces.info import standard_info
from mindspore_envs.spaces.layout import Layout

# Each trainer has its own way to say these.
_TRANSLATED = frozenset([*standard_info(None, None, None, None), *AGENT_INFO])


def check_trainable(env: Viewed, method: str, has_finals: bool) -> None:
    """Refuse all but a batch that resets itself, knows its final observations and has no turns."""
    if not env.batched:
        raise ValueError(f"{method} needs a batch. For one instance, give make `num_envs=1`.")
    if not env.autoreset:
        raise ValueError(f"{method} needs a batch that resets itself. Give make `autoreset=True`.")
    if not has_finals:
        raise ValueError(
            f"{method} needs each episode's final observation, which a step that resets itself "
            'does not return. Write step_with_info instead, with info["next_observation"].'
        )
    if env.turn_based:
        raise ValueError(
            f"{method} cannot show a game in turns, since the trainer would credit one player "
            "with the moves of all. Collect with Rollout, or give make a Gymnasium environment "
            "that plays the opponents' moves itself."
        )


def as_action(layout: Layout, action: Any) -> Nest:
    """Convert a trainer's action for a batch. Its policies give discrete choices as floats."""
    field = layout.nest
    if isinstance(field, Field) and field.is_discrete:
        action = np.asarray(map_leaves(to_numpy, action))
        return field.cast(action) if action.dtype.kind == "f" else action
    return action


def row_of(nest: Nest, index: Any) -> Nest:
    return map_leaves(lambda column: column[index], nest)


def instance_infos(info: Mapping[str, Nest], rewards: Any, size: int) -> list[dict[str, Any]]:
    """Return a dict for each instance, with copies of the declared keys and any `rewards`."""
    declared = {key: info[key] for key in info if key not in _TRANSLATED}
    if rewards is not None:
        declared["rewards"] = rewards
    if not declared:
        return [{} for _ in range(size)]
    declared = map_leaves(np.array, declared)
    return [row_of(declared, row) for row in range(size)]
