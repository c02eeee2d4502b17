"""The saved form of a batch of Python instances. It does not depend on the number of workers."""

import abc
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.batch.engine import Engine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.status import UNSTARTED
from mindspore_envs.core import plain, stored
from mindspore_envs.core.describing import described, facts_of_fields
from mindspore_envs.core.nests import Array, blank
from mindspore_envs.engines.python.carried import Carried
from mindspore_envs.engines.python.journal import FORMAT_VERSION, MOST_STEPS, Episode, Record

# The most that an instance's generators, options, settings and attributes may take, as text.
_TEXT_BYTES = 2**28


class Resumable(Engine):
    """The base of engines that save a state by recording episodes, if `resumable=True`."""

    _header: dict[str, Array] | None = None

    @abc.abstractmethod
    def descriptions(self) -> list[tuple[str, dict[str, str]]]:
        """Return each instance's name, and the arguments of its layers."""

    @abc.abstractmethod
    def records(self) -> list[Record]: ...

    @abc.abstractmethod
    def waiting_seeds(self) -> dict[int, int]:
        """Return the seeds that the instances' next explicit resets will use, by id."""

    @abc.abstractmethod
    def try_replay(self, records: list[Record]) -> None:
        """Play the episodes on new instances, and keep those aside if all reach the saved state."""

    @abc.abstractmethod
    def adopt_replay(self, records: list[Record], waiting_seeds: dict[int, int]) -> None:
        """Replace the running instances with those that `try_replay` kept aside."""

    def enable_saving(self, options: Options) -> None:
        if not options.resumable:
            return
        names, arguments = zip(*self.descriptions(), strict=True)
        kwargs = {k: v for k, v in (options.env_kwargs or {}).items() if k != "render_mode"}
        setup = {"config": json.dumps({key: described(kwargs[key]) for key in sorted(kwargs)})}
        for name in dict.fromkeys(name for own in arguments for name in own):
            values = [own.get(name) for own in arguments]
            setup[name] = values[0] if len(set(values)) == 1 else described(values)
        for title in ("observation", "action"):
            setup |= facts_of_fields(title, getattr(self.spec, title).fields)
        facts = stored.header(environment=", ".join(dict.fromkeys(names)))
        self._header = stored.with_setup(facts, setup) | stored.header(
            format_version=FORMAT_VERSION
        )
        # Format 2's config is one text, so it comes after the layers' arguments, which can name
        # what differs.
        del setup["config"]
        self._header_of_format_2 = stored.with_setup(facts, setup | {"config": described(kwargs)})
        self._header_of_format_1 = facts | stored.header(config=_config_of_format_1(kwargs))

    def check_can_be_saved(self, value: Any) -> None:
        if self._header:
            plain.to_text(value)

    def get_state(self, status: Array) -> dict[str, Array]:
        if not self._header:
            return super().get_state(status)
        records, seeds = self.records(), self.waiting_seeds()
        for row, record in enumerate(records):
            if status[row] != UNSTARTED and not record.episode.has_begun:
                raise ValueError(
                    f"Instance {row} was lost with its worker. Step or reset it first."
                )
        notes = [_note_of(record, seeds.get(row)) for row, record in enumerate(records)]
        text = np.frombuffer(plain.to_text(notes).encode(), np.uint8)
        if len(text) > self.size * _TEXT_BYTES:
            raise ValueError(f"An instance may save {_TEXT_BYTES:,} bytes. Declare less.")
        state = {
            "status": status.copy(),
            "journal": text.copy(),
            "journal_bytes": np.array(len(text)),
            "journal_crc": np.array(zlib.crc32(text.data), np.int64),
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
        version = stored.entries(state, "format_version".__eq__, limit).get("format_version", 0)
        header = self._header_of_format_2 if np.array_equal(version, 2) else self._header
        found = stored.opened(state, header, limit, self._header_of_format_1)
        if found["format_version"] != 1:
            most["journal_crc"] = 2**32
        counts = [stored.count_in(found, key, most[key]) for key in most]
        arrays = stored.columns_from(found, self._columns(status, *counts[:2]), most)
        try:
            if counts[2:] not in ([], [zlib.crc32(arrays["journal"].tobytes())]):
                raise ValueError("its checksum is wrong")
            if arrays["episode_steps"].min() < 0 or arrays["episode_steps"].sum() != counts[0]:
                raise ValueError("episode_steps does not add up to num_actions")
            return {"status": arrays["status"], "replay": self._unpacked(arrays, int(version))}
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ValueError(f"The state's journal is damaged: {error}.") from None

    def _unpacked(
        self, arrays: dict[str, Array], version: int
    ) -> tuple[list[Record], dict[int, int]]:
        notes, ends = plain.from_text(arrays["journal"].tobytes()), arrays["episode_steps"].cumsum()
        actions = [np.split(arrays[field.name], ends[:-1]) for field in self.spec.action.fields]
        records, seeds = [], dict[int, int]()
        for row, (parts, generators, seed, *checks) in zip(range(self.size), notes, strict=True):
            observation = [arrays[field.name][row] for field in self.spec.observation.fields]
            totals = arrays["total"][row], int(arrays["steps"][row])
            own, episode = [column[row] for column in actions], Episode(*parts[:5])
            if checks:
                episode.has_begun, episode.carried = parts[5], Carried(*parts[6])
            else:  # Format 1 has generators only from the first reset on.
                episode.has_begun = bool(episode.generators)
            records.append(Record(episode, own, observation, totals, generators, *checks))
            records[-1].format_version = version
            seeds |= {} if seed is None else {row: seed}
        return records, seeds

    def try_state(self, state: dict[str, Any]) -> None:
        self.try_replay(state["replay"][0])

    def set_state(self, state: dict[str, Any], status: Array) -> None:
        self.adopt_replay(*state["replay"])


def _note_of(record: Record, seed: int | None) -> tuple[Any, ...]:
    *parts, carried = vars(record.episode).values()
    episode = (*parts, tuple(vars(carried).values()))
    return episode, record.generators, seed, record.paid, record.checksums, record.info_keys


def _config_of_format_1(kwargs: Mapping[str, Any]) -> str:
    try:
        return json.dumps(kwargs, sort_keys=True, default=lambda value: type(value).__name__)
    except (TypeError, ValueError):  # No state of that format can have had these arguments.
        return ""
