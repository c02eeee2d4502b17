"""The info of an environment that defines only `step`."""

import functools
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.batch.episodes import Totals
from mindspore_envs.bridge.function import HostFunction, returns_nothing
from mindspore_envs.cells.wiring import Wiring
from mindspore_envs.core.nests import Array, Nest

# Returns and lengths. Over an environment with restarts, a third array tells of lost episodes.
_Reading = tuple[Array, ...]


@ms.jit_class
class EpisodeTotals:
    """Kept on the host: Parameters would put the batch size into the user's checkpoints."""

    def __init__(self, env: Any, wiring: Wiring) -> None:
        ledger = _Ledger(env, wiring)
        self.clear = HostFunction(ledger.clear, returns_nothing)
        self.read = HostFunction(ledger.read, ledger.read)
        self.add = HostFunction(ledger.add, ledger.preview_add)


def derived_info(observation: Nest, done: Tensor, totals: tuple[Tensor, ...]) -> Nest:
    if len(totals) > 2:
        lost = totals[2]
        played = ops.logical_and(done, ops.logical_not(lost))
        return {
            "terminated": played,
            "truncated": lost,
            "next_observation": observation,
            "episode_return": totals[0],
            "episode_length": totals[1],
            "episode_over": played,
            "restarted": lost,
        }
    return {
        "terminated": done,
        "truncated": ops.zeros_like(done),
        "next_observation": observation,
        "episode_return": totals[0],
        "episode_length": totals[1],
        "episode_over": done,
    }


class _Ledger:
    def __init__(self, env: Any, wiring: Wiring) -> None:
        self._env, self._wiring = env, wiring

    # A subclass sets its spaces after `Environment.__init__` has built this.
    @functools.cached_property
    def _totals(self) -> Totals:
        batch_shape = self._env.done_space.shape
        return Totals(batch_shape, self._env.reward_space.shape[len(batch_shape) :])

    def clear(self, rows: Any) -> None:
        self._totals.clear(_index(rows))

    def read(self, ids: Any) -> _Reading:
        columns: list[Array] = [self._totals.returns, self._totals.lengths]
        if self._wiring.losses is not None:
            columns.append(self._wiring.losses.reshape(self._totals.lengths.shape).copy())
        return tuple(column[_index(ids)] for column in columns)

    def preview_add(self, before: _Reading, reward: Any, done: Any, ids: Any) -> _Reading:
        for name, value, total in zip(("reward", "done"), (reward, done), before, strict=False):
            if np.shape(value) != total.shape:
                raise ValueError(
                    f"step must return a {name} of shape {total.shape}, got {np.shape(value)}."
                )
        returns, lengths, *losses = map(np.array, before)
        return returns.astype(np.float32), lengths, *[each.astype(bool) for each in losses]

    def add(self, before: _Reading, reward: Any, done: Any, ids: Any) -> _Reading:
        self.preview_add(before, reward, done, ids)
        totals, rows = self._totals, _index(ids)
        totals.returns[rows], totals.lengths[rows] = before[:2]
        totals.add(rows, reward)
        after = self.read(ids)
        if len(after) > 2:  # The step that reports a loss is no step of the episode.
            lost = (after[2] != before[2]) & np.asarray(done, bool)
            after = after[0], after[1] - lost, lost
        reported = self.preview_add(after, reward, done, ids)
        ended = np.asarray(done, bool)
        totals.clear(ended if ids is None else rows[ended])
        return reported


def _index(rows: Any) -> Any:
    return ... if rows is None else np.asarray(rows)
