"""What one instance takes and gives."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.layout import GymSpace, Layout, space_of, unbounded

RESERVED_INFO = (
    "terminated",
    "truncated",
    "next_observation",
    "episode_return",
    "episode_length",
    "episode_over",
    "restarted",
    "env_id",
    "valid",
)
_SCALARS: dict[type, Any] = {bool: np.bool_, int: np.int32, float: np.float32}


@dataclasses.dataclass
class Spec:
    observation_space: GymSpace
    action_space: GymSpace
    reward_shape: tuple[int, ...] = ()
    declared: Mapping[str, GymSpace] = dataclasses.field(default_factory=dict)
    narrow: bool = True

    def __post_init__(self) -> None:
        self.observation = Layout(self.observation_space, "observation", self.narrow)
        self.action = Layout(self.action_space, "action", self.narrow)
        self.reward = Layout(unbounded(np.float32, self.reward_shape), "reward")
        self.declared_layouts = {
            key: Layout(space, f"info[{key!r}]", self.narrow)
            for key, space in self.declared.items()
        }

    def check_same(self, other: "Spec", env_id: int) -> None:
        for field in dataclasses.fields(self):
            first, this = getattr(self, field.name), getattr(other, field.name)
            if first != this:
                raise ValueError(
                    f"The instances of a batch must have the same {field.name}: instance {env_id} "
                    f"has {this}, an earlier one {first}. Wrap them to match, or make two batches."
                )


def standard_info(observation: Any, reward: Any, flag: Any, count: Any) -> dict[str, Any]:
    """The keys that every `info` has, each with the thing of its kind."""
    return {
        "terminated": flag,
        "truncated": flag,
        "next_observation": observation,
        "episode_return": reward,
        "episode_length": count,
        "episode_over": flag,
    }


def declared_info(info: Any) -> dict[str, GymSpace]:
    """The spaces of the keys in `make(info=...)`."""
    if not isinstance(info, Mapping):
        raise TypeError(
            f'info must map keys to spaces or types, as in info={{"lives": int}}, got {info!r}.'
        )
    declared: dict[str, GymSpace] = {}
    for key, kind in info.items():
        if key in RESERVED_INFO or not isinstance(key, str):
            raise ValueError(
                f"info cannot declare {key!r}: use a string other than {RESERVED_INFO}."
            )
        if isinstance(kind, type) and (kind in _SCALARS or issubclass(kind, np.generic)):
            declared[key] = unbounded(_SCALARS.get(kind, kind))
        else:
            declared[key] = space_of(getattr(kind, "gymnasium", kind))
    return declared
