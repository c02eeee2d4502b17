"""What one instance takes and gives."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.layout import GymSpace, Layout, space_of, unbounded

AGENT_INFO = ("agent_terminated", "agent_truncated")
RESERVED_INFO = (
    "terminated",
    "truncated",
    "next_observation",
    "episode_return",
    "episode_length",
    "episode_over",
    *AGENT_INFO,
    "restarted",
    "env_id",
    "valid",
)
_SCALARS: dict[type, Any] = {bool: np.bool_, int: np.int32, float: np.float32}


@dataclasses.dataclass(frozen=True)
class Team:
    """The agents of an instance, which an adapter declares as its attribute `team`."""

    agents: tuple[Any, ...] = ()
    # An action that the observation's mask forbids is the caller's mistake.
    obeys_mask: bool = False
    # Keys of the simulator's info that are true or false of the whole team.
    flags: tuple[str, ...] = ()

    @property
    def info(self) -> dict[str, GymSpace]:
        each = dict.fromkeys(AGENT_INFO if self.agents else (), (len(self.agents),))
        shapes = each | dict.fromkeys(self.flags, ())
        return {key: unbounded(bool, shape) for key, shape in shapes.items()}


@dataclasses.dataclass
class Spec:
    observation_space: GymSpace
    action_space: GymSpace
    reward_shape: tuple[int, ...] = ()
    declared: Mapping[str, GymSpace] = dataclasses.field(default_factory=dict)
    narrow: bool = True
    team: Team = dataclasses.field(default_factory=Team)

    def __post_init__(self) -> None:
        self.observation = Layout(self.observation_space, "observation", self.narrow)
        self.action = Layout(self.action_space, "action", self.narrow)
        self.reward = Layout(unbounded(np.float32, self.reward_shape), "reward")
        agents, parts = self.team.agents, self.observation.nest
        if agents and getattr(_part(parts, "alive"), "shape", None) != (len(agents),):
            raise ValueError(
                "With several agents, a wrapper must keep the observation a Dict whose parts begin "
                f"with the agent axis, alive among them; got {self.observation_space}."
            )
        self.declared_layouts = {
            key: Layout(space, f"info[{key!r}]", self.narrow)
            for key, space in self.declared.items()
        }

    def check_available(self, action: Array, observation: Any, env_ids: Array) -> None:
        """Refuse a living agent's action that its mask forbids. Each has a row an instance."""
        chosen = np.take_along_axis(observation["action_mask"], action[..., None].astype(int), -1)
        for row, agent in np.argwhere(observation["alive"] & ~chosen[..., 0]):
            available = np.flatnonzero(observation["action_mask"][row, agent]).tolist()
            raise ValueError(
                f"action {action[row, agent]} is not available to {self.team.agents[agent]} in "
                f"instance {env_ids[row]}, which may take {available}. Choose within "
                'observation["action_mask"].'
            )

    def check_same(self, other: "Spec", env_id: int) -> None:
        for field in dataclasses.fields(self):
            first, this = getattr(self, field.name), getattr(other, field.name)
            if first != this:
                raise ValueError(
                    f"The instances of a batch must have the same {field.name}: instance {env_id} "
                    f"has {this}, an earlier one {first}. Wrap them to match, or make two batches."
                )


def _part(nest: Any, key: str) -> Any:
    return nest.get(key) if isinstance(nest, dict) else None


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
