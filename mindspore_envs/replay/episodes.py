"""Checking one instance's whole episode, and bringing it into the form that a ring stores."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.core.nests import Array, Nest
from mindspore_envs.replay.intake import Intake, of_one_instance
from mindspore_envs.replay.ring import Steps
from mindspore_envs.spaces.agents import ALIVE
from mindspore_envs.spaces.field import Field
from mindspore_envs.spaces.layout import Layout, unbounded
from mindspore_envs.transforms.frames import StackFrames

_KEYS = ["observations", "actions", "rewards", "terminations", "truncations"]


def parts_of_episode(episode: Any) -> dict[str, Nest]:
    """Return the parts of an episode that are stored, from its keys or its attributes."""
    keys = [*_KEYS, "extras"]
    if isinstance(episode, Mapping):
        parts = {key: episode[key] for key in keys if key in episode}
    else:
        parts = {key: getattr(episode, key) for key in keys if hasattr(episode, key)}
    if missing := [key for key in _KEYS if key not in parts]:
        raise TypeError(
            f"An episode has {_KEYS}, as keys or as attributes, and this "
            f"{type(episode).__name__} lacks {missing}."
        )
    return parts


@dataclasses.dataclass
class EpisodeIntake:
    """Checks a whole episode of one instance, and converts it to `Steps`.

    The layouts are the instance's own, beneath the cells that stack its frames or scale its
    actions.

    `stackers` has the innermost first.
    """

    intake: Intake
    observation: Layout
    action: Layout
    stackers: list[StackFrames]
    scales_actions: bool

    def __post_init__(self) -> None:
        shape = self.intake.agents if self.intake.knows_leavers else ()
        self._flags = {key: Field(unbounded(bool, shape), key, True) for key in _KEYS[-2:]}

    def arrays_of(self, episode: Any, capacity: int) -> dict[str, list[tuple[Field, Array]]]:
        """Return each field with its array, after the checks that need only shapes."""
        episode, intake = parts_of_episode(episode), self.intake
        count = _length("rewards", episode["rewards"])
        if not 0 < count <= capacity:
            raise ValueError(
                f"An episode must have from 1 step to the buffer's capacity of {capacity:,}, and "
                f"this one has {count:,}. Raise capacity, or add a part of a long one."
            )
        extras = intake.split_extras(episode.get("extras"), "episode", _columns)
        seen = _columns(self.observation, episode["observations"], may_have_more=True)
        given = {
            "observations": (self.observation.fields, seen),
            "actions": (self.action.fields, _columns(self.action, episode["actions"])),
            "extras": (intake.extra_fields, extras),
            "rewards": (intake.reward.fields, [episode["rewards"]]),
        } | {key: ([field], [episode[key]]) for key, field in self._flags.items()}
        return {
            key: [
                (field, _formed(field, part, count, key == "observations"))
                for field, part in zip(fields, parts, strict=True)
            ]
            for key, (fields, parts) in given.items()
        }

    def steps_of(self, episode: Any, capacity: int) -> Steps:
        observation, action, extras, (reward,), (stops,), (truncated,) = (
            [_checked(field, array, key in ("actions", "rewards")) for field, array in pairs]
            for key, pairs in self.arrays_of(episode, capacity).items()
        )
        ends = np.arange(len(reward)) == len(reward) - 1
        cuts, agents = np.zeros_like(ends), self.intake.agents
        if self.intake.knows_leavers:
            alive = self.observation.join(observation)[ALIVE][:-1]
            stops, cuts = stops | ~alive, (truncated & alive).any(-1)
        elif len(early := np.flatnonzero((stops | truncated)[:-1])):
            raise ValueError(
                f"This episode ends in step {early[0]}, and has {len(ends)} steps. Add each "
                "episode by a call of its own."
            )
        elif agents:
            stops = np.broadcast_to(stops[:, None], stops.shape + agents)
        for stacker in self.stackers:
            observation = stacker.over_episode(observation, bool(self.intake.batch_shape))
        if self.scales_actions:
            action = list(map(_unscaled, self.action.fields, action))
        seen, following = [x[:-1] for x in observation], [x[1:] for x in observation]
        steps = Steps(seen, following, action, extras, reward, ends, cuts, stops, ends | True)
        return of_one_instance(steps)


def _columns(layout: Layout, values: Nest, may_have_more: bool = False) -> list[Any]:
    return layout.split(_by_part(layout.nest, values, layout.name, may_have_more))


def _by_part(nest: Nest, values: Nest, name: str, may_have_more: bool) -> Nest:
    """Return `values` nested like `nest`, with all the steps in each leaf.

    A list is taken to have an item for each step, and a tuple or a dict one for each part.

    Lengths cannot tell the two apart, since an episode may have as many rows as a Tuple has parts.
    With `may_have_more`, further keys are left out, as the environment's filter left them out.
    """
    if isinstance(nest, Field):
        return values
    is_tuple = isinstance(nest, tuple)
    keys: Any = range(len(nest)) if is_tuple else nest.keys()

    def has_parts(value: Any) -> bool:
        if is_tuple:
            return isinstance(value, tuple) and len(value) == len(nest)
        if not isinstance(value, Mapping):
            return False
        return value.keys() >= keys if may_have_more else value.keys() == keys

    if isinstance(values, list) and all(map(has_parts, values)):
        values = {key: [step[key] for step in values] for key in keys}
    elif not has_parts(values) or any(
        isinstance(nest[key], Field) and is_tuple and has_parts(values[key]) for key in keys
    ):
        whole = f"tuple of {len(nest)} parts" if is_tuple else f"dict with the keys {list(nest)}"
        raise TypeError(
            f"An episode's {name} must be a {whole}, with an array in each, or a list with such "
            f"a value for each step. Got {values!r:.60}."
        )
    parts = [_by_part(nest[key], values[key], f"{name}[{key!r}]", may_have_more) for key in keys]
    return tuple(parts) if is_tuple else dict(zip(keys, parts, strict=True))


def _length(name: str, values: Any) -> int:
    try:
        return len(values)
    except TypeError:
        raise TypeError(f"{name} must be an array or a list by step, got {values!r:.60}.") from None


def _formed(field: Field, values: Any, steps: int, has_final: bool) -> Array:
    if (length := _length(field.name, values)) != steps + has_final:
        raise ValueError(
            f"The episode has {steps} rewards, so {field.name} must have {steps + has_final} rows, "
            f"got {length}." + " The final observation is the last of them." * has_final
        )
    return field.check_form(values, (length,), exact_kind=False)


def _checked(field: Field, array: Array, refuses_nan: bool) -> Array:
    """Return the array in the field's dtype, and raise if it holds a value that is not allowed.

    Simulators do not keep to a Box's bounds, so those are not checked, here or in a step.
    """
    array = field.cast(array)
    if not isinstance(field.space, spaces.Box):
        is_wrong, rule = (array < field.low) | (array > field.high), f"lie in {field.space}"
    elif refuses_nan:
        is_wrong, rule = np.isnan(array), "be a number"
    else:
        return array
    if is_wrong.any():
        index = np.unravel_index(is_wrong.argmax(), array.shape)
        raise ValueError(
            f"{field.name} must {rule}, and is {array[index]} in step {index[0]}. Correct the "
            "episode, or build the buffer for the environment that gave it."
        )
    return array


def _unscaled(field: Field, action: Array) -> Array:
    """Return the action in [-1, 1] that `RescaleAction` maps onto this one."""
    if field.dtype.kind != "f":
        return action
    low, high = field.low.astype(float), field.high.astype(float)
    unit = (2 * action.astype(float) - (low + high)) / np.where(high > low, high - low, 1)
    return unit.astype(np.float32)
