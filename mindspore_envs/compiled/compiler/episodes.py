"""The episode logic of compiled environments, on a range of rows. It also runs uncompiled.

A row has the table's columns, the author's `state`, its `defaults`, `rng`, and `env`. Its methods
are those of a class in `views`, which write what the agents see.

With `max_restarts`, the first row has the address of a `referee`, which `attempt` asks whether an
exception only loses an episode. The referee then writes that row's results.
"""

from typing import Any

from mindspore_envs.compiled.compiler.intrinsics import (
    attempt,
    is_finite,
    outcome,
    plus,
    promise_no_overlap,
)
from mindspore_envs.compiled.compiler.rows import close_state, given_action, open_state, row_at
from mindspore_envs.compiled.compiler.views import NOT_FINITE
from mindspore_envs.core.nests import Array

# The bits of a task. With none of them, it only observes.
STEP, WITH_INFO, RESET_ENDED, RESET = 1, 2, 4, 8
OBSERVE = 0


def run(batch: Any, task: int, start: int, stop: int, cursor: Array, chosen: Array) -> None:
    """Do a task, such as a step or a reset, for the rows from `start` to `stop`.

    `cursor[0]` is left at the row that raised; `chosen` is scratch space for `stop - start`.
    """
    if task & STEP:
        # Two calls make two loops, and the one without info has fewer columns to write.
        always_informs = row_at(batch, 0).always_informs()
        if task & WITH_INFO or always_informs:
            first = start
            while not attempt(_step, (batch, first, stop, cursor, True), cursor, STEP, 0):
                first = cursor[0] + 1
        else:
            _step(batch, start, stop, cursor, always_informs)
        if not task & RESET_ENDED:
            return
    # Listing the rows first spares a mispredicted branch for each one that ended.
    count = 0
    for index in range(start, stop):
        chosen[count] = index
        count += row_at(batch, index).done or not task & STEP
    for index in chosen[:count]:
        cursor[0] = index
        stage, failures = OBSERVE if task == OBSERVE else RESET, 0
        while not attempt(_start, (batch, index, stage), cursor, stage, failures):
            failures += 1


def _start(batch: Any, index: int, stage: int) -> None:
    row = row_at(batch, index)
    state = open_state(row.state)
    if stage == RESET:
        row.episodic = row_at(batch, 0).defaults
        row.totals = row_at(batch, 0).no_totals
        row.env.reset(state, row.rng)
    row.show_start(batch, index, state)
    close_state(state)


def _step(batch: Any, start: int, stop: int, cursor: Array, with_info: bool) -> None:
    """Step each row, in the loop that is vectorised. Resets are irregular, and stay outside."""
    promise_no_overlap(batch)
    all_finite = True
    for index in range(start, stop):
        cursor[0] = index
        row = row_at(batch, index)
        state = open_state(row.state)
        action = given_action(row.action)
        row.before_step()
        reward, terminated, truncated = outcome(row.env.step(state, action, row.rng))
        row.reward = reward
        all_finite &= row.admits_reward()
        steps, total = row.totals.steps + 1, plus(row.totals.total, reward)
        truncated |= steps >= row.env.config.max_steps
        terminated, truncated = row.show_step(batch, index, state, terminated, truncated, with_info)
        row.done = terminated | truncated
        row.totals.steps, row.totals.total = steps, total
        if with_info:
            row.episode_over = row.done
            row.episode_length, row.episode_return = steps, total
            row.terminated, row.truncated = terminated, truncated
        # Only now, since what the author returned may be a view of a column that this writes.
        close_state(state)
        if with_info:
            row.declared = row.state
    # A loop that can be left in the middle is not vectorised, so the culprit is sought afterwards.
    if not all_finite:
        cursor[0] = start
        while is_finite(row_at(batch, cursor[0]).reward):
            cursor[0] += 1
        raise FloatingPointError(NOT_FINITE)
