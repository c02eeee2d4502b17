"""What one instance takes and gives."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.errors import Misfit
from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.spaces.agents import ACTION_MASK, Team
from mindspore_envs.spaces.field import Field, GymSpace, Shape
from mindspore_envs.spaces.layout import Layout, unbounded


@dataclasses.dataclass
class Spec:
    """The one declaration of an environment's spaces, agents and reward axes.

    Every table, total and cell is shaped from it.
    """

    observation_space: GymSpace
    action_space: GymSpace
    reward_shape: Shape = ()
    declared: Mapping[str, GymSpace] = dataclasses.field(default_factory=dict)
    narrow: bool = True
    team: Team = dataclasses.field(default_factory=Team)

    def __post_init__(self) -> None:
        self.observation = Layout(self.observation_space, "observation", self.narrow)
        self.action = Layout(self.action_space, "action", self.narrow)
        self.reward = Layout(unbounded(np.float32, self.reward_shape), "reward")
        self.team.check_layouts(self.observation, self.action)
        seen = self.observation.nest
        mask = seen.get(ACTION_MASK) if isinstance(seen, dict) else None
        self.has_flat_mask = isinstance(mask, Field)
        self.masked_parts = _masked_parts(self.action, mask)
        self.declared_layouts = {
            key: Layout(space, f"info[{key!r}]", self.narrow)
            for key, space in self.declared.items()
        }

    def check_available(self, actions: list[Array], observation: Nest, env_ids: Array) -> None:
        """Refuse an action that the observation's mask forbids. Each instance has a row."""
        fields = self.action.fields
        if self.has_flat_mask:
            self.team.check_available(actions[0], fields[0].low, observation, env_ids)
        for key, at in self.masked_parts.items():
            self.team.check_part(fields[at], actions[at], observation[ACTION_MASK][key], env_ids)

    def check_reward(self, reward: Any, batch_shape: Shape = ()) -> Array:
        """Check a simulator's reward, with `batch_shape` in front, and return it as an array."""
        try:
            return self.reward.check_output(reward, batch_shape)[0]
        except Misfit as misfit:
            # Until an agent is paid, an adapter cannot know a shape that only `make` was given.
            agents = (len(self.team.agents),)
            is_blank = isinstance(reward, np.ndarray) and not reward.any()
            if is_blank and reward.shape[:1] == self.reward_shape[:1] == agents:
                return np.zeros(batch_shape + self.reward_shape, np.float32)
            shape = np.asarray(reward, object).shape
            if (
                shape[: len(batch_shape)] != batch_shape
                or shape[len(batch_shape) :] == self.reward_shape
            ):
                raise
            remedy = f"`reward_shape={shape[len(batch_shape) :]}`"
            raise Misfit(f"{misfit} If that shape is meant, give make {remedy}.") from None

    def check_same(self, other: "Spec", env_id: int) -> None:
        for field in dataclasses.fields(self):
            first, this = getattr(self, field.name), getattr(other, field.name)
            if first != this:
                raise ValueError(
                    f"The instances of a batch must have the same {field.name}: instance {env_id} "
                    f"has {this}, an earlier one {first}. Wrap them to match, or make two batches."
                )


def declared_reward_shape(layers: Iterable[Any], given: Shape | None = None) -> Shape:
    """Return the reward shape `given` to `make`, or else that of the outermost `reward_space`."""
    spaces = (layer.reward_space for layer in layers if hasattr(layer, "reward_space"))
    return tuple(getattr(next(spaces, None), "shape", None) or ()) if given is None else given


def _masked_parts(action: Layout, mask: Nest) -> dict[str, int]:
    """Return the index of each field of a Dict action that a Dict mask has flags for, by its key.

    A wrapper may have replaced parts of either, and then the mask says nothing of those.
    """
    if not (isinstance(action.nest, dict) and isinstance(mask, dict)):
        return {}
    return {
        key: action.fields.index(part)
        for key, part in action.nest.items()
        if isinstance(part, Field)
        and part.categories is not None
        and isinstance(mask.get(key), Field)
        and math.prod(mask[key].shape) == part.width
    }
