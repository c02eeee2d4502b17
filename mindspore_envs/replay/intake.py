"""Checking a trajectory, and bringing it into the form that a ring stores."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mindspore_envs.core.nests import Array, Nest, blank, map_leaves
from mindspore_envs.replay.ring import Steps
from mindspore_envs.spaces.agents import AGENT_INFO, ALIVE
from mindspore_envs.spaces.field import Field, Shape
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.raw import RAW, RawValues

_KEYS = dict.fromkeys(["observation", "action", "reward", "done", "info"])
_OPTIONAL_INFO = ("restarted", *AGENT_INFO)


class Step(NamedTuple):
    """The arguments of `add_step`."""

    observation: Nest
    action: Nest
    reward: Any
    done: Any
    info: Any
    extras: Any


@dataclasses.dataclass
class Intake:
    """Checks a trajectory or a single step, and converts it to `Steps`.

    The layouts are of one instance, with any agent axis. `info` has the keys of the environment's
    info.

    `frame_axes` says how many agent axes each field of the observation has before its own.
    """

    observation: Layout
    action: Layout
    reward: Layout
    extras: dict[str, Layout]
    frame_axes: list[int]
    batch_shape: Shape
    agents: Shape
    info: tuple[str, ...]
    raw: RawValues

    def __post_init__(self) -> None:
        own = [key for key in _OPTIONAL_INFO if key in self.info]
        self._needed = ["terminated", "next_observation", *own]
        self.knows_leavers = bool(self.agents) and AGENT_INFO[0] in own
        self.extra_fields = [x for layout in self.extras.values() for x in layout.fields]

    def example(self) -> Steps:
        seen, action, extras = (
            [blank(field.shape, field.dtype) for field in fields]
            for fields in (self.observation.fields, self.action.fields, self.extra_fields)
        )
        flag, stops = blank((), bool), blank(self.agents, bool)
        return Steps(seen, seen, action, extras, self.reward.blank(()), flag, flag, stops, flag)

    def _check_keys(self, trajectory: Any) -> None:
        if not isinstance(trajectory, Mapping) or not trajectory.keys() >= _KEYS.keys():
            raise TypeError(
                f"add takes a Rollout's trajectory, or a dict with the keys {list(_KEYS)}."
            )
        if missing := [key for key in self._needed if key not in trajectory["info"]]:
            raise ValueError(
                f"The trajectory's info lacks {missing}. Build the Rollout with "
                f"keep={self._needed}, or with no keep at all."
            )

    def split_extras(
        self, extras: Any, owner: str, split: Callable[[Layout, Any], list[Any]] = Layout.split
    ) -> list[Any]:
        if not self.extras:
            return []
        given = extras if isinstance(extras, Mapping) else {}
        if missing := [key for key in self.extras if key not in given]:
            raise ValueError(
                f"This buffer keeps the extras {list(self.extras)}, and the {owner}'s "
                f'"extras" lack {missing}. Supply them for each step, or do not declare them.'
            )
        return [x for key, layout in self.extras.items() for x in split(layout, given[key])]

    def join_extras(self, fields: list[Array]) -> dict[str, Nest]:
        remaining = iter(fields)
        return {key: layout.join(remaining) for key, layout in self.extras.items()}

    def unnormalized(self, trajectory: Any, is_blank: bool = False) -> dict[str, Nest]:
        self._check_keys(trajectory)
        return {**self.raw.undone(trajectory, None if is_blank else np.asarray), RAW: {}}

    def steps_of(self, trajectory: Any, read: Callable[[Any], Any], is_blank: bool) -> Steps:
        """Check a trajectory, and return it as `Steps`.

        `read` turns a tensor into an array. That is slow, so only what is needed is read.
        """
        self._check_keys(trajectory)
        trajectory = self.raw.undone(trajectory, None if is_blank else read)
        done = read(trajectory["done"])
        batch_shape = np.shape(done)[:1] + self.batch_shape
        if len(batch_shape) == len(self.batch_shape) or not batch_shape[0]:
            raise ValueError(
                "A trajectory must begin with an axis of time, of one step or more. For one step "
                "with no such axis, use add_step."
            )
        steps = self._checked({**trajectory, "done": done}, read, batch_shape)
        return steps if self.batch_shape else of_one_instance(steps)

    def only_step(self, step: Step, read: Callable[[Any], Any], is_blank: bool) -> Steps:
        """Check one step, which has no axis of time, and return it as `Steps` of length 1."""
        given = step.info if isinstance(step.info, Mapping) else {}
        if missing := [key for key in self._needed if key not in given]:
            raise ValueError(
                f"info must be the dict that env.step_with_info gives, and lacks {missing}."
            )
        steps = self._checked(step._asdict(), read, self.batch_shape)
        steps = map_leaves(lambda array: array[None], steps)
        if not is_blank:
            seen, following, reward = self.raw.of_latest_step(
                steps.observation, steps.next_observation, steps.reward
            )
            steps = steps._replace(observation=seen, next_observation=following, reward=reward)
        return steps if self.batch_shape else of_one_instance(steps)

    def _checked(self, trajectory: Any, read: Callable[[Any], Any], batch_shape: Shape) -> Steps:
        """Return the values as `Steps` in their spaces' dtypes. Each must have `batch_shape`."""
        done, info = trajectory["done"], trajectory["info"]

        def typed(fields: list[Field], parts: list[Any]) -> list[Array]:
            pairs = zip(fields, parts, strict=True)
            return [field.cast(field.check_form(read(part), batch_shape)) for field, part in pairs]

        def flags(name: str, given: Any, agents: Shape = ()) -> Array:
            values = np.asarray(read(given), bool)
            if values.shape != batch_shape + agents:
                raise ValueError(
                    f"{name} must have shape {batch_shape + agents}, got {values.shape}."
                )
            return values

        observation = typed(
            self.observation.fields, self.observation.split(trajectory["observation"])
        )
        stops = flags("terminated", info["terminated"])
        ends = flags("done", done) | stops
        cuts = lost = np.zeros(batch_shape, bool)
        if "restarted" in self._needed:
            lost = flags("restarted", info["restarted"])
            ends |= lost
        if self.agents:
            stops = np.broadcast_to(stops[..., None], batch_shape + self.agents)
        if self.knows_leavers:
            left, cut = (flags(key, info[key], self.agents) for key in AGENT_INFO)
            stops = stops | left | ~self.observation.join(observation)[ALIVE]
            # An agent that is cut short needs the observation of that very step.
            cuts = cut.any(-1)
        return Steps(
            observation,
            typed(self.observation.fields, self.observation.split(info["next_observation"])),
            typed(self.action.fields, self.action.split(trajectory["action"])),
            typed(self.extra_fields, self.split_extras(trajectory.get("extras"), "trajectory")),
            typed(self.reward.fields, [trajectory["reward"]])[0],
            ends,
            cuts,
            stops,
            ~lost,
        )


def of_one_instance(steps: Steps) -> Steps:
    """Add an axis for a single instance after the axis of time."""
    return map_leaves(lambda array: array[:, None], steps)
