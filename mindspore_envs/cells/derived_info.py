"""The info of an environment that defines only `step`, and has no other beneath it."""

import functools
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from mindspore_envs.batch.episodes import Totals
from mindspore_envs.bridge.function import HostFunction, returns_nothing
from mindspore_envs.core.nests import Array, Nest

# Returns and lengths.
_Reading = tuple[Array, ...]


@ms.jit_class
class EpisodeTotals:
    """Operators that count each instance's return and length.

    The totals are kept on the host, since Parameters would put the batch size into checkpoints.
    """

    def __init__(self, env: Any) -> None:
        ledger = _Ledger(env)
        self.clear = HostFunction(ledger.clear, returns_nothing)
        self.read = HostFunction(ledger.read, ledger.read)
        self.add = HostFunction(ledger.add, ledger.preview_add)


def derived_info(observation: Nest, done: Tensor, totals: tuple[Tensor, ...]) -> Nest:
    return {
        "terminated": done,
        "truncated": ops.zeros_like(done),
        "next_observation": observation,
        "episode_return": totals[0],
        "episode_length": totals[1],
        "episode_over": done,
    }


class _Ledger:
    def __init__(self, env: Any) -> None:
        self._env = env

    # A subclass sets its spaces after `Environment.__init__` has built this.
    @functools.cached_property
    def _totals(self) -> Totals:
        batch_shape = self._env.done_space.shape
        return Totals(batch_shape, self._env.reward_space.shape[len(batch_shape) :])

    def clear(self, rows: Any) -> None:
        self._totals.clear(_index(rows))

    def read(self, ids: Any) -> _Reading:
        return self._totals.returns[_index(ids)], self._totals.lengths[_index(ids)]

    def preview_add(self, before: _Reading, reward: Any, done: Any, ids: Any) -> _Reading:
        for name, value, total in zip(("reward", "done"), (reward, done), before, strict=True):
            if np.shape(value) != total.shape:
                raise ValueError(
                    f"step must return a {name} of shape {total.shape}, got {np.shape(value)}."
                )
        return np.array(before[0], np.float32), np.array(before[1])

    def add(self, before: _Reading, reward: Any, done: Any, ids: Any) -> _Reading:
        self.preview_add(before, reward, done, ids)
        totals, rows = self._totals, _index(ids)
        totals.returns[rows], totals.lengths[rows] = before
        totals.add(rows, reward)
        reported = self.preview_add(self.read(ids), reward, done, ids)
        ended = np.asarray(done, bool)
        totals.clear(ended if ids is None else rows[ended])
        return reported


def _index(rows: Any) -> Any:
    return ... if rows is None else np.asarray(rows)
