"""Playing saved episodes again, and checking that they arrive where they were."""

from typing import Protocol

import numpy as np

from mindspore_envs.batch.engine import Ids
from mindspore_envs.batch.episodes import Totals
from mindspore_envs.batch.table import Table
from mindspore_envs.core import plain
from mindspore_envs.core.errors import EnvFailure
from mindspore_envs.engines.python.instances import Instances
from mindspore_envs.engines.python.journal import Record, restore_generators, states_of


class Replayable(Protocol):
    """The serial engine, with autoreset off. Its journal fills again as it is played."""

    instances: Instances
    table: Table
    totals: Totals
    seeds: dict[int, int]

    def reset(self, ids: Ids, options: dict[str, object] | None) -> None: ...

    def step(self, ids: Ids) -> None: ...

    def set_attr(self, name: str, value: object, ids: Ids) -> None: ...


def play_again(engine: Replayable, row: int, record: Record) -> None:
    episode, ids, env = record.episode, np.array([row]), engine.instances.envs[row]
    for name, value in episode.settings.items():
        engine.set_attr(name, value, ids)
    if not episode.generators:
        return
    restore_generators(env, episode.generators)
    engine.seeds = {} if episode.seed is None else {row: episode.seed}
    engine.reset(ids, episode.options)
    changes, length = episode.changes[::-1], len(record.actions[0])
    for time in range(length + 1):
        while changes and changes[-1][0] == time:
            engine.set_attr(*changes.pop()[1:], ids)
        if time < length:
            for column, actions in zip(engine.table.action, record.actions, strict=True):
                column[row] = actions[time]
            engine.step(ids)
    seen = zip(engine.table.observation, record.observation, strict=True)
    paid, steps = engine.totals.returns[row], engine.totals.lengths[row]
    for what, is_same in {
        "observation": all(np.array_equal(now[row], then, True) for now, then in seen),
        "totals": np.array_equal(paid, record.totals[0], True) and steps == record.totals[1],
        "generator": plain.to_text(states_of(env)) == plain.to_text(record.generators),
    }.items():
        if not is_same:
            env_id = engine.instances.first_id + row
            raise EnvFailure(
                f"Instance {env_id} did not arrive at the saved {what} when its episode was played "
                "again. It depends on more than its np_random, its options, set_attr and its "
                "actions. Call reset to go on with new episodes from the restored generators.",
                env_id,
            )
