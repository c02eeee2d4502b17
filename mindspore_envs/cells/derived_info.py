"""Episode returns and lengths for an environment that defines only `step`."""

import functools
import weakref
from typing import Any

import mindspore as ms
import numpy as np

from mindspore_envs.bridge.function import HostFunction
from mindspore_envs.core.nests import Array

Totals = tuple[Array, Array]


@ms.jit_class
class EpisodeTotals:
    """Kept on the host: Parameters would put the batch size into the user's checkpoints."""

    def __init__(self, env: Any) -> None:
        ledger = _Ledger(weakref.proxy(env))
        self.clear = HostFunction(ledger.clear, lambda rows: None)
        self.read = HostFunction(ledger.read, ledger.read)
        self.add = HostFunction(ledger.add, ledger.preview_add)


class _Ledger:
    def __init__(self, env: Any) -> None:
        self._env = env

    # A subclass sets its spaces after `Environment.__init__` has built this.
    @functools.cached_property
    def _totals(self) -> Totals:
        return np.zeros(self._env.reward_space.shape), np.zeros(
            self._env.done_space.shape, np.int32
        )

    def clear(self, rows: Any) -> None:
        for column in self._totals:
            column[_index(rows)] = 0

    def read(self, ids: Any) -> Totals:
        returns, lengths = self._totals
        return returns[_index(ids)], lengths[_index(ids)]

    def preview_add(self, before: Totals, reward: Any, done: Any, ids: Any) -> Totals:
        for name, value, total in zip(("reward", "done"), (reward, done), before, strict=True):
            if np.shape(value) != total.shape:
                raise ValueError(
                    f"step must return a {name} of shape {total.shape}, got {np.shape(value)}."
                )
        return before[0].astype(np.float32), before[1]

    def add(self, before: Totals, reward: Any, done: Any, ids: Any) -> Totals:
        self.preview_add(before, reward, done, ids)
        returns, lengths = np.array(before[0] + reward), np.array(before[1] + 1, np.int32)
        reported = returns.astype(np.float32), lengths.copy()
        for column, total in zip(self._totals, (returns, lengths), strict=True):
            total[np.asarray(done, bool)] = 0
            column[_index(ids)] = total
        return reported


def _index(rows: Any) -> Any:
    return ... if rows is None else np.asarray(rows)
