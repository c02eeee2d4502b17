"""What it takes to play each instance's present episode again."""

import dataclasses
from typing import Any

import numpy as np

from mindspore_envs.adapters.base import Adapter
from mindspore_envs.core.nests import Array, own_copy
from mindspore_envs.engines.python.instances import Instance, layers_in
from mindspore_envs.spaces.layout import Layout

# An episode that is longer cannot be saved. This bounds the memory.
MOST_STEPS = 100_000
# Classes, by name, that carry something from one episode into the next.
_KEEP_HIDDEN_STATE = {
    "AtariEnv": "the emulator's own generator",
    "NormalizeObservation": "its statistics",
    "NormalizeReward": "its statistics",
    "RLCardBase": "its own generator",
    "DmControlCompatibilityV0": "its task's generator",
    "DmEnv": "its task's generator",
    "Smac": "the game's own generator",
}


@dataclasses.dataclass
class Episode:
    """Its beginning and what was done to it. `generators` is empty until the first reset."""

    generators: list[Any] = dataclasses.field(default_factory=list)
    seed: int | None = None
    options: dict[str, Any] | None = None
    # What `set_attr` had set before it began, and then each call with the step that it preceded.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    changes: list[tuple[int, str, Any]] = dataclasses.field(default_factory=list)

    def last_settings(self) -> dict[str, Any]:
        return self.settings | {name: value for _, name, value in self.changes}


@dataclasses.dataclass
class Record:
    """An episode so far, and where it has to arrive when it is played again."""

    episode: Episode
    actions: list[Array]
    observation: list[Array]
    totals: tuple[Array, int]
    generators: list[Any]


class Journal:
    def __init__(self, envs: list[Instance], action: Layout) -> None:
        self._envs, self._every_row = envs, np.arange(len(envs))
        self.episodes = [Episode() for _ in envs]
        self._lengths = np.zeros(len(envs), np.int64)
        self._actions = [np.zeros((len(envs), 1, *x.shape), x.dtype) for x in action.fields]
        # No episode is longer than this, which spares a look at them all in every step.
        self._longest = 0
        self._originals: dict[tuple[int, str], Any] = {}

    def begin(self, row: int, seed: int | None = None, options: Any = None) -> None:
        settings = self.episodes[row].last_settings()
        self.episodes[row] = Episode(states_of(self._envs[row]), seed, own_copy(options), settings)
        self._lengths[row] = 0

    def note_step(self, rows: Any, actions: list[Array]) -> None:
        places = self._lengths[rows]
        if self._longest >= self._actions[0].shape[1]:
            self._make_room()
            places = np.minimum(places, MOST_STEPS)
        for log, column in zip(self._actions, actions, strict=True):
            log[self._every_row[rows], places] = column[rows]
        self._lengths[rows] += 1
        self._longest += 1

    def _make_room(self) -> None:
        self._longest, room = int(self._lengths.max()), self._actions[0].shape[1]
        if room <= min(2 * self._longest, MOST_STEPS):
            more = min(room, MOST_STEPS + 1 - room)
            self._actions = [np.concatenate([log, log[:, :more]], 1) for log in self._actions]

    def note_setting(self, row: int, name: str, value: Any) -> None:
        """Before the attribute changes."""
        self._originals.setdefault((row, name), self._envs[row].get_wrapper_attr(name))
        episode, step = self.episodes[row], int(self._lengths[row])
        if episode.generators and step <= MOST_STEPS:
            episode.changes.append((step, name, own_copy(value)))
        else:
            episode.settings = episode.last_settings() | {name: own_copy(value)}
            episode.changes = []

    def forget(self) -> None:
        """Undo every `set_attr` too."""
        for (row, name), value in self._originals.items():
            self._envs[row].set_wrapper_attr(name, own_copy(value))
        self.episodes = [Episode() for _ in self._envs]
        self._lengths[:] = 0

    def actions_of(self, row: int, env_id: int) -> list[Array]:
        if self._lengths[row] > MOST_STEPS:
            raise ValueError(
                f"Instance {env_id} is more than {MOST_STEPS:,} steps into its episode, which is "
                "too long to play again. Reset it, or give it a TimeLimit."
            )
        return [log[row, : self._lengths[row]].copy() for log in self._actions]


def _parts_of(env: Instance) -> list[Any]:
    base = env.unwrapped
    simulator = (
        [getattr(base.source, "unwrapped", base.source)] if isinstance(base, Adapter) else []
    )
    return [*layers_in(env), *simulator]


def _generators_of(env: Instance) -> list[np.random.Generator]:
    base = env.unwrapped
    holders = [base, _parts_of(env)[-1]] if isinstance(base, Adapter) else [base]
    found = [getattr(holder, "np_random", None) for holder in holders]
    return [generator for generator in found if isinstance(generator, np.random.Generator)]


def states_of(env: Instance) -> list[Any]:
    return [generator.bit_generator.state for generator in _generators_of(env)]


def restore_generators(env: Instance, states: list[Any]) -> None:
    for generator, state in zip(_generators_of(env), states, strict=False):
        generator.bit_generator.state = state


def describe(env: Instance) -> tuple[str, list[str]]:
    """What kind of environment it is, and what it is known to hide between episodes."""
    parts, spec = _parts_of(env), env.unwrapped.spec
    names = [base.__name__ for part in parts for base in type(part).__mro__]
    hidden = [f"{name} keeps {what}" for name, what in _KEEP_HIDDEN_STATE.items() if name in names]
    return spec.id if spec else type(parts[-1]).__name__, hidden
