"""What it takes to play each instance's present episode again."""

import dataclasses
from typing import Any

import numpy as np

from mindspore_envs.core.nests import Array, own_copy
from mindspore_envs.engines.python.carried import Attributes, Carried
from mindspore_envs.engines.python.instances import Instance, simulators_in
from mindspore_envs.spaces.field import Shape
from mindspore_envs.spaces.layout import Layout

# An episode that is longer cannot be saved. This bounds the memory.
MOST_STEPS = 100_000
FORMAT_VERSION = 3


@dataclasses.dataclass
class Episode:
    """How an episode began, and the attributes that were set during it."""

    generators: list[Any] = dataclasses.field(default_factory=list)
    seed: int | None = None
    options: dict[str, Any] | None = None
    # What `set_attr` had set before it began, and then each call with the step that it preceded.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # A change with no name is a reset after a lost life, with which the same game went on.
    changes: list[tuple[int, str | None, Any]] = dataclasses.field(default_factory=list)
    has_begun: bool = False
    # What the instance carried just before the reset. A state of format 1 has none.
    carried: Carried | None = None

    def last_settings(self) -> dict[str, Any]:
        return self.settings | {name: value for _, name, value in self.changes if name}


@dataclasses.dataclass
class Record:
    """An episode so far, and the results that playing it again must reproduce."""

    episode: Episode
    actions: list[Array]
    observation: list[Array]
    totals: tuple[Array, int]
    generators: list[Any]
    # The sum of the rewards as the wrappers gave them, and `Attributes.checksums`. Not in format 1.
    paid: Array | None = None
    checksums: dict[str, int | str] | None = None
    # The declared keys of info that some step has given. Not in formats 1 and 2.
    info_keys: list[str] = dataclasses.field(default_factory=list)
    format_version: int = FORMAT_VERSION


class Journal:
    """Records each instance's present episode: how it began, and every action since."""

    def __init__(self, envs: list[Instance], action: Layout, reward_shape: Shape) -> None:
        self._envs, self._every_row = envs, np.arange(len(envs))
        self.episodes = [Episode() for _ in envs]
        self._lengths = np.zeros(len(envs), np.int64)
        self._actions = [np.zeros((len(envs), 1, *x.shape), x.dtype) for x in action.fields]
        # No episode is longer than this, which spares a look at them all in every step.
        self._longest = 0
        self.attributes = list(map(Attributes, envs))
        self.paid = np.zeros((len(envs), *reward_shape))

    def begin(self, row: int, seed: int | None = None, options: Any = None) -> None:
        settings = self.episodes[row].last_settings()
        generators, carried = states_of(self._envs[row]), self.attributes[row].take(settings)
        self.episodes[row] = Episode(
            generators, seed, own_copy(options), settings, [], True, carried
        )
        self._lengths[row] = self.paid[row] = 0

    def note_next_life(self, row: int) -> None:
        if self._lengths[row] <= MOST_STEPS:
            self.episodes[row].changes.append((int(self._lengths[row]), None, None))

    def note_step(self, rows: Any, actions: list[Array]) -> None:
        times = self._lengths[rows]
        if self._longest >= self._actions[0].shape[1]:
            self._make_room()
            times = np.minimum(times, MOST_STEPS)
        for log, column in zip(self._actions, actions, strict=True):
            log[self._every_row[rows], times] = column[rows]
        self._lengths[rows] += 1
        self._longest += 1

    def _make_room(self) -> None:
        self._longest, room = int(self._lengths.max()), self._actions[0].shape[1]
        if room <= min(2 * self._longest, MOST_STEPS):
            more = min(room, MOST_STEPS + 1 - room)
            self._actions = [np.concatenate([log, log[:, :more]], 1) for log in self._actions]

    def note_setting(self, row: int, name: str, value: Any) -> None:
        episode, step = self.episodes[row], int(self._lengths[row])
        if episode.has_begun and step <= MOST_STEPS:
            episode.changes.append((step, name, own_copy(value)))
        else:
            episode.settings = episode.last_settings() | {name: own_copy(value)}
            episode.changes = []

    def changeable(self) -> dict[int, Any]:
        return {key: each for own in self.attributes for key, each in own.changeable().items()}

    def episode_of(self, row: int) -> Episode:
        """Return the row's episode. Before its first reset, `carried` is what it holds now."""
        episode = self.episodes[row]
        if episode.has_begun:
            return episode
        states_of(self._envs[row])  # Gymnasium makes np_random when it is first asked for.
        return dataclasses.replace(episode, carried=self.attributes[row].take(episode.settings))

    def actions_of(self, row: int, env_id: int) -> list[Array]:
        if any(base.__name__ == "Smac" for base in type(self._envs[row].unwrapped).__mro__):
            raise ValueError(
                "StarCraft II keeps its random state to itself, so a battle cannot be played "
                "again. Save a checkpoint alone, and call reset when you resume."
            )
        if self._lengths[row] > MOST_STEPS:
            raise ValueError(
                f"Instance {env_id} is more than {MOST_STEPS:,} steps into its episode, which is "
                "too long to play again. Reset it, or give it a TimeLimit."
            )
        return [log[row, : self._lengths[row]].copy() for log in self._actions]


def _generators_of(env: Instance) -> list[np.random.Generator]:
    found = [getattr(holder, "np_random", None) for holder in simulators_in(env)]
    return [generator for generator in found if isinstance(generator, np.random.Generator)]


def states_of(env: Instance) -> list[Any]:
    return [generator.bit_generator.state for generator in _generators_of(env)]


def restore_generators(env: Instance, states: list[Any]) -> None:
    for generator, state in zip(_generators_of(env), states, strict=False):
        generator.bit_generator.state = state


def name_of(env: Instance) -> str:
    spec = env.unwrapped.spec
    return spec.id if spec else type(simulators_in(env)[-1]).__name__
