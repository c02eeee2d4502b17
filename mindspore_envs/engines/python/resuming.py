"""The saved form of a batch of Python instances. It does not depend on the number of workers."""

import abc
import dataclasses
import json
import warnings
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Engine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.status import UNSTARTED
from mindspore_envs.core import plain, stored
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.engines.python.journal import MOST_STEPS, Episode, Record

# The most that an instance's generators, options and settings may take, as text.
_TEXT_BYTES = 2**24


class Resumable(Engine):
    """An engine whose instances keep journals, if `make` was asked for that."""

    _header: dict[str, Array] | None = None

    @abc.abstractmethod
    def descriptions(self) -> list[tuple[str, list[str]]]:
        """`journal.describe` of each instance."""

    @abc.abstractmethod
    def records(self) -> list[Record]: ...

    @abc.abstractmethod
    def waiting_seeds(self) -> dict[int, int]:
        """Those that the instances' next explicit resets will use."""

    @abc.abstractmethod
    def replay(self, records: list[Record], waiting_seeds: dict[int, int]) -> None:
        """Play the episodes again. Whatever happens, the generators end as they were saved."""

    def enable_saving(self, options: Options) -> None:
        if not options.resumable:
            return
        names, hidden = zip(*self.descriptions(), strict=True)
        for reason in sorted({reason for reasons in hidden for reason in reasons}):
            warnings.warn(
                f"set_state is unlikely to resume this environment exactly: {reason} from one "
                "episode to the next. It will then raise EnvFailure, and reset will go on.",
                stacklevel=1,
            )
        kwargs = {k: v for k, v in (options.env_kwargs or {}).items() if k != "render_mode"}
        config = json.dumps(kwargs, sort_keys=True, default=lambda value: type(value).__name__)
        self._header = stored.header(environment=", ".join(dict.fromkeys(names)), config=config)

    def check_can_be_saved(self, value: Any) -> None:
        if self._header:
            plain.to_text(value)

    def get_state(self, status: Array) -> dict[str, Array]:
        if not self._header:
            return super().get_state(status)
        records, seeds = self.records(), self.waiting_seeds()
        for row, record in enumerate(records):
            if status[row] != UNSTARTED and not record.episode.generators:
                raise ValueError(
                    f"Instance {row} was lost with its worker. Step or reset it first."
                )
        notes = [
            (dataclasses.astuple(record.episode), record.generators, seeds.get(row))
            for row, record in enumerate(records)
        ]
        text = np.frombuffer(plain.to_text(notes).encode(), np.uint8)
        state = {
            "status": status.copy(),
            "journal": text.copy(),
            "journal_bytes": np.array(len(text)),
            "num_actions": np.array(sum(len(record.actions[0]) for record in records)),
            "episode_steps": np.array([len(record.actions[0]) for record in records]),
            "total": np.array([record.totals[0] for record in records]),
            "steps": np.array([record.totals[1] for record in records]),
        }
        for at, field in enumerate(self.spec.action.fields):
            state[field.name] = np.concatenate([record.actions[at] for record in records])
        for at, field in enumerate(self.spec.observation.fields):
            state[field.name] = np.array([record.observation[at] for record in records])
        return self._header | state

    def _columns(self, status: Array, num_actions: int, text_bytes: int) -> dict[str, Array]:
        spec, size = self.spec, self.size
        counts = dict.fromkeys(["episode_steps", "steps"], blank((size,), np.int64))
        columns = {"status": status, "journal": blank((text_bytes,), np.uint8), **counts}
        columns["total"] = blank((size, *spec.reward_shape), np.float64)
        for layout, length in [(spec.action, num_actions), (spec.observation, size)]:
            columns |= {x.name: blank((length, *x.shape), x.dtype) for x in layout.fields}
        return columns

    def check_state(self, state: Any, status: Array) -> dict[str, Any]:
        if not self._header:
            return super().check_state(state, status)
        most = {"num_actions": self.size * MOST_STEPS, "journal_bytes": self.size * _TEXT_BYTES}
        limit = sum(
            column.nbytes + 2**16 for column in self._columns(status, *most.values()).values()
        )
        found = stored.opened(state, self._header, limit)
        counts = [stored.count_in(found, key, most[key]) for key in most]
        columns = self._columns(status, *counts)
        arrays = stored.columns_from(found, columns, [*self._header, *most])
        try:
            if arrays["episode_steps"].min() < 0 or arrays["episode_steps"].sum() != counts[0]:
                raise ValueError("episode_steps does not add up to num_actions")
            return {"status": arrays["status"], "replay": self._unpacked(arrays)}
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ValueError(f"The state's journal is damaged: {error}.") from None

    def _unpacked(self, arrays: dict[str, Array]) -> tuple[list[Record], dict[int, int]]:
        notes, ends = plain.from_text(arrays["journal"].tobytes()), arrays["episode_steps"].cumsum()
        actions = [np.split(arrays[field.name], ends[:-1]) for field in self.spec.action.fields]
        records, seeds = [], dict[int, int]()
        for row, (episode, generators, seed) in zip(range(self.size), notes, strict=True):
            observation = [arrays[field.name][row] for field in self.spec.observation.fields]
            totals = arrays["total"][row], int(arrays["steps"][row])
            own = [parts[row] for parts in actions]
            records.append(Record(Episode(*episode), own, observation, totals, generators))
            seeds |= {} if seed is None else {row: seed}
        return records, seeds

    def set_state(self, state: dict[str, Any], status: Array) -> None:
        self.replay(*state["replay"])
