"""What the engines over simulators that batch themselves have in common."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mindspore_envs.batch.episodes import EpisodeEngine
from mindspore_envs.batch.options import Options
from mindspore_envs.batch.spec import Spec
from mindspore_envs.core.errors import failure_from
from mindspore_envs.core.nests import Array, Nest, leaves
from mindspore_envs.spaces.layout import Layout


class SourceStep(NamedTuple):
    """What a source's `step` gave, in Gymnasium's order."""

    observation: Nest
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Any]


def spec_of(source: Any, options: Options) -> Spec:
    spaces = source.single_observation_space, source.single_action_space
    # One instance's, as MO-Gymnasium declares it.
    reward_shape = source.reward_space.shape if hasattr(source, "reward_space") else ()
    return Spec(*spaces, reward_shape, options.info or {}, options.narrow)


class NativeEngine(EpisodeEngine):
    """Checks whole batches of outputs into the table."""

    def __init__(self, spec: Spec, options: Options) -> None:
        super().__init__(options.size, options.resets_itself)
        self.declare(spec)

    @contextlib.contextmanager
    def reporting(self, activity: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise failure_from(error, None, activity) from error

    def _write(self, layout: Layout, columns: list[Array], rows: Any, batch: Nest) -> None:
        parts = layout.check_output(batch, self.every_id[rows].shape)
        for column, part in zip(columns, parts, strict=True):
            column[rows] = part

    def write_observation(self, rows: Any, batch: Nest) -> None:
        self._write(self.spec.observation, self.table.observation, rows, batch)

    def write_step(self, rows: Any, results: SourceStep, paid: Any = None) -> None:
        """All that comes before `finish_step`. `paid` is the game's own reward, if that differs."""
        self.write_observation(rows, results.observation)
        self.spec.reward.check_output(results.reward, self.every_id[rows].shape)
        self.totals.add(rows, results.reward if paid is None else paid)
        self.write_declared(rows, results.info)

    def write_declared(self, rows: Any, extra: Mapping[str, Any]) -> None:
        for key, layout in self.spec.declared_layouts.items():
            columns = leaves(self.table.info[key])
            if key in extra:
                self._write(layout, columns, rows, _without_masks(extra[key]))
            else:
                for column in columns:
                    column[rows] = 0


def _without_masks(value: Any) -> Any:
    """Gymnasium puts a mask named `_key` beside each key of a batched info dict."""
    if not isinstance(value, Mapping):
        return value
    return {key: _without_masks(part) for key, part in value.items() if key[:1] != "_"}
