"""The episode logic of compiled environments, on a range of rows. It also runs uncompiled.

A row has the table's columns, the author's `state`, its `defaults`, `rng`, and `env`.
"""

from typing import Any

from mindspore_envs.compiled.machine import outcome, promise_no_overlap
from mindspore_envs.compiled.rows import row_at
from mindspore_envs.nests import Array

STEP, STEP_AND_RESET, RESET, OBSERVE = range(4)


def run(batch: Any, task: int, start: int, stop: int, cursor: Array, chosen: Array) -> None:
    """`cursor[0]` is left at the row that raised; `chosen` is scratch space for `stop - start`."""
    if task <= STEP_AND_RESET:
        _step(batch, start, stop, cursor)
    if task == STEP:
        return
    # Listing the rows first spares a mispredicted branch for each one that ended.
    count = 0
    for index in range(start, stop):
        chosen[count] = index
        count += row_at(batch, index).done or task >= RESET
    for index in chosen[:count]:
        cursor[0] = index
        row = row_at(batch, index)
        if task != OBSERVE:
            row.state = row_at(batch, 0).defaults
            row.steps, row.total = 0, 0.0
            row.env.reset(row.state, row.rng)
        row.observation = row.env.observe(row.state)


def _step(batch: Any, start: int, stop: int, cursor: Array) -> None:
    """The loop that is vectorised. Resets are rare and irregular, so they stay out of it."""
    promise_no_overlap()
    for index in range(start, stop):
        cursor[0] = index
        row = row_at(batch, index)
        reward, terminated = outcome(row.env.step(row.state, row.action, row.rng))
        observation = row.env.observe(row.state)
        steps, total = row.steps + 1, row.total + reward
        truncated = steps >= row.env.config.max_steps
        done = bool(terminated) | truncated
        row.observation = row.next_observation = observation
        row.reward = reward
        row.steps = row.episode_length = steps
        row.total = row.episode_return = total
        row.terminated, row.truncated = bool(terminated), truncated
        row.done = row.episode_over = done
        row.declared = row.state
