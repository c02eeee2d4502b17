"""Checking a trajectory, and bringing it into the form that a ring stores."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, blank
from mindspore_envs.replay.ring import Steps
from mindspore_envs.spaces.agents import AGENT_INFO, ALIVE
from mindspore_envs.spaces.field import Shape
from mindspore_envs.spaces.layout import Layout
from mindspore_envs.transforms.raw import RAW, RawValues

_OPTIONAL_INFO = ("restarted", *AGENT_INFO)


@dataclasses.dataclass
class Intake:
    """The layouts are of one instance, with any agent axis. `info` is the environment's keys."""

    observation: Layout
    action: Layout
    reward: Layout
    batch_shape: Shape
    agents: Shape
    info: tuple[str, ...]
    raw: RawValues

    def __post_init__(self) -> None:
        own = [key for key in _OPTIONAL_INFO if key in self.info]
        self._needed = ["terminated", "next_observation", *own]

    def example(self) -> Steps:
        seen, action = (
            [blank(field.shape, field.dtype) for field in layout.fields]
            for layout in (self.observation, self.action)
        )
        flag = blank((), bool)
        return Steps(
            seen, seen, action, self.reward.blank(()), flag, blank(self.agents, bool), flag
        )

    def _check_keys(self, trajectory: Any) -> None:
        keys = ["observation", "action", "reward", "done", "info"]
        if not isinstance(trajectory, Mapping) or not all(key in trajectory for key in keys):
            raise TypeError(f"add takes a Rollout's trajectory, or a dict with the keys {keys}.")
        if missing := [key for key in self._needed if key not in trajectory["info"]]:
            raise ValueError(
                f"The trajectory's info lacks {missing}. Build the Rollout with "
                f"keep={self._needed}, or with no keep at all."
            )

    def steps_of(self, trajectory: Any) -> Steps:
        self._check_keys(trajectory)
        lead, info = (*np.shape(trajectory["done"])[:1], *self.batch_shape), trajectory["info"]
        if len(lead) == len(self.batch_shape) or not lead[0]:
            raise ValueError("A trajectory must begin with an axis of time, of one step or more.")

        def in_rows(array: Array) -> Array:
            return array if self.batch_shape else array[:, None]

        def fields(layout: Layout, parts: list[Any]) -> list[Array]:
            pairs = zip(layout.fields, parts, strict=True)
            return [in_rows(field.cast(field.check_form(part, lead))) for field, part in pairs]

        def flags(name: str, values: Any, agents: Shape = ()) -> Array:
            if np.shape(values) != lead + agents:
                raise ValueError(f"{name} must have shape {lead + agents}, got {np.shape(values)}.")
            return in_rows(np.asarray(values, bool))

        shown = {
            "observation": self.observation.split(trajectory["observation"]),
            "next_observation": self.observation.split(info["next_observation"]),
            "reward": trajectory["reward"],
        }
        raw = self.raw.undone(shown, trajectory.get(RAW, {}))
        observation = fields(self.observation, raw["observation"])
        stops = flags("terminated", info["terminated"])
        ends = flags("done", trajectory["done"]) | stops
        is_real = np.ones(ends.shape, bool)
        if "restarted" in self._needed:
            is_real = ~flags("restarted", info["restarted"])
        if self.agents:
            stops = np.broadcast_to(stops[..., None], stops.shape + self.agents)
        if self.agents and AGENT_INFO[0] in self._needed:
            left, cut = (flags(key, info[key], self.agents) for key in AGENT_INFO)
            stops = stops | left | ~self.observation.join(observation)[ALIVE]
            # An agent that is cut short needs the observation of that very step.
            ends |= cut.any(-1)
        return Steps(
            observation,
            fields(self.observation, raw["next_observation"]),
            fields(self.action, self.action.split(trajectory["action"])),
            fields(self.reward, [raw["reward"]])[0],
            ends,
            stops,
            is_real,
        )
