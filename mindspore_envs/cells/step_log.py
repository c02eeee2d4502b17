"""The info of a cell whose own `step` calls that of an environment beneath it.

`step` returns no info, and a graph cannot leave values in an attribute. So the steps beneath are
logged on the host, and the cell's `step_with_info` reads the log.
"""

import functools
from typing import Any

import mindspore as ms
import numpy as np

from mindspore_envs.bridge.function import HostFunction, returns_nothing
from mindspore_envs.cells.spaces.space import layout_of, parts_in
from mindspore_envs.core.nests import Array, Nest, blank, differs, leaves, map_leaves

_OWN_INFO = "or write step_with_info instead of step."


@ms.jit_class
class StepLog:
    """Operators that log, on the host, what each instance of `env` last gave since `begin`.

    After `pause`, steps are passed over until the caller logs its own view of them with `resume`.
    """

    def __init__(self, env: Any) -> None:
        self.entries = entries = _Entries(env)
        self.begin = HostFunction(entries.begin, returns_nothing)
        self.add = HostFunction(entries.add, returns_nothing)
        self.add_reset = HostFunction(entries.add_reset, returns_nothing)
        self.pause = HostFunction(entries.pause, returns_nothing)
        self.resume = HostFunction(entries.resume, returns_nothing)


@ms.jit_class
class LogReader:
    """Operators that check one call of `env`'s own `step` against a log, and give its info.

    With `has_finals`, the steps beneath hide an episode's last observation behind a reset.
    """

    def __init__(self, env: Any, log: StepLog, has_finals: bool) -> None:
        reading = _Reading(type(env).__name__, log.entries, has_finals)
        self.check = HostFunction(reading.check, returns_nothing)
        self.info = HostFunction(reading.info, reading.preview)


class _Entries:
    """The arrays behind a `StepLog`, each with a row for every instance.

    They are made at first use, when `env` has its spaces.
    """

    def __init__(self, env: Any) -> None:
        self._env, self._is_paused = env, False
        self.seen: Nest = None
        self.final: Nest = None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._env.done_space.shape

    @property
    def resets_itself(self) -> bool:
        return bool(self._env.autoreset)

    @functools.cached_property
    def info(self) -> dict[str, Nest]:
        parts = parts_in(self._env.info_space)
        return {key: _zeros(part) for key, part in parts.items() if key != "next_observation"}

    @functools.cached_property
    def flags(self) -> Array:
        names = ("stepped", "ended", "overrun", "was_reset")
        return np.zeros(self.batch_shape, [(name, bool) for name in names])

    def begin(self) -> None:
        self._is_paused = False
        self.flags.fill(0)

    def pause(self) -> None:
        self._is_paused = True

    def resume(self, observation: Nest, done: Any, info: dict[str, Nest], ids: Any) -> None:
        self._is_paused = False
        self.add(observation, done, info, ids)

    def add(self, observation: Nest, done: Any, info: dict[str, Nest], ids: Any) -> None:
        if self._is_paused:
            return
        rows, flags = _index(ids), self.flags
        flags["overrun"][rows] |= flags["ended"][rows]
        flags["stepped"][rows], flags["ended"][rows], flags["was_reset"][rows] = True, done, False
        if _form(observation, np.ndim(done)) != _form(self.seen, flags.ndim):
            self.seen, self.final = (self._columns_for(observation) for _ in range(2))

        def store(column: Array, values: Array) -> None:
            column[rows] = values

        map_leaves(store, self.seen, observation)
        map_leaves(store, self.final, info.get("next_observation", observation))
        for key in self.info.keys() & info.keys():
            map_leaves(store, self.info[key], info[key])

    def add_reset(self, rows: Any) -> None:
        """Note that some instances were reset. `rows` are their ids, or a mask."""
        self.flags["was_reset"][_index(rows)] = True

    def _columns_for(self, observation: Nest) -> Nest:
        batch = self.batch_shape
        return map_leaves(lambda x: np.zeros(batch + x.shape[len(batch) :], x.dtype), observation)


class _Reading:
    def __init__(self, name: str, entries: _Entries, has_finals: bool) -> None:
        self._name, self._entries, self._has_finals = name, entries, has_finals
        self._changes_observations = False

    def check(self) -> None:
        if self._entries.flags["overrun"].any():
            raise ValueError(
                f"{self._name}.step stepped an instance again after its episode had ended, and so "
                "played the start of the next one unseen. Repeat actions round each instance, as "
                "with make(..., wrappers=[gymnasium.wrappers.MaxAndSkipObservation]). Then reset."
            )

    def preview(self, observation: Nest, done: Any, ids: Any) -> dict[str, Nest]:
        batch = self._entries.batch_shape
        expected = batch if ids is None else np.shape(ids)
        if np.shape(done) != expected:
            raise ValueError(
                f"{self._name}.step must return a done of shape {expected}, as the environment in "
                f"it does, got {np.shape(done)}. Return that shape, {_OWN_INFO}"
            )
        info = map_leaves(
            lambda x: blank(expected + x.shape[len(batch) :], x.dtype), self._entries.info
        )
        return info | {"next_observation": observation}

    def info(self, observation: Nest, done: Any, ids: Any) -> dict[str, Nest]:
        self.check()
        self.preview(observation, done, ids)
        rows, done = _index(ids), np.asarray(done, bool)
        flags = self._entries.flags[rows]
        if not flags["stepped"].all():
            raise ValueError(
                f"{self._name}.step took no step from which its info could come. Take it with "
                f"super().step, {_OWN_INFO}"
            )
        info = map_leaves(lambda column: np.array(column[rows]), self._entries.info)
        # An ending of the cell's own counts as terminated. Without a reset, the totals go on.
        is_added = done & ~flags["ended"]
        is_over = flags["was_reset"] | (not self._entries.resets_itself)
        info["terminated"] = np.asarray(done & info["terminated"] | is_added)
        info["truncated"] = np.asarray(done & info["truncated"])
        info["episode_over"] = np.asarray(done & info["episode_over"] | is_added & is_over)
        return info | {"next_observation": self._following(observation, done, rows)}

    def _following(self, observation: Nest, done: Array, rows: Any) -> Nest:
        """Return the `next_observation` that goes with the observation which `step` returned."""
        entries, flags = self._entries, self._entries.flags[rows]
        is_hidden = done & (flags["was_reset"] | flags["ended"] & self._has_finals)
        if _form(observation, done.ndim) != _form(entries.seen, done.ndim):
            self._changes_observations = True
        else:
            changed = map_leaves(
                lambda x, seen: differs(x, seen[rows].astype(x.dtype, copy=False), done.ndim),
                observation,
                entries.seen,
            )
            self._changes_observations |= bool(np.any(leaves(changed) & ~flags["was_reset"]))
        if self._changes_observations and (self._has_finals or is_hidden.any()):
            raise ValueError(
                f"{self._name}.step changes the observation, and so cannot change an episode's "
                "last one, which only info holds. Make that change in a method `observation`, and "
                f"call super().step; {_OWN_INFO}"
            )
        if not is_hidden.any():
            return observation

        def with_finals(x: Array, final: Array) -> Array:
            x = np.array(x)
            x[is_hidden] = final[rows][is_hidden]
            return x

        return map_leaves(with_finals, observation, entries.final)


def _form(nest: Nest, batch_rank: int) -> Nest:
    """Return an observation's structure and feature shapes, in a form that `==` compares."""
    if isinstance(nest, dict):
        return {key: _form(part, batch_rank) for key, part in nest.items()}
    if isinstance(nest, (tuple, list)):
        return [_form(part, batch_rank) for part in nest]
    return None if nest is None else np.shape(nest)[batch_rank:]


def _zeros(space: Any) -> Nest:
    layout, batch_shapes = layout_of(space, "info")
    fields = zip(layout.fields, batch_shapes, strict=True)
    return layout.join(
        [np.zeros(batch_shape + field.shape, field.dtype) for field, batch_shape in fields]
    )


def _index(rows: Any) -> Any:
    return ... if rows is None else np.asarray(rows)
