"""Writing what an instance's agents see. These are methods of a row, and also run uncompiled.

For a game, `batch.agent_rows` has a row for every agent of a team, and otherwise one for each
instance. Such a row has the parts of the observation as `shown`, and again as `final`.
"""

from typing import Any

from mindspore_envs.compiled.compiler.intrinsics import is_finite
from mindspore_envs.compiled.compiler.rows import row_at

RESTARTS_REMEDY = "With max_restarts=n, make drops the first n such episodes, and goes on."
NOT_FINITE = f"The reward is NaN or infinite. Correct how step computes it. {RESTARTS_REMEDY}"
_NO_MOVE = "action_mask allows no action, and the episode is not over. End it, or allow a pass."
_NO_PLAYER = "player must return the index of one of the agents."


class Raising:
    """The methods for a failed step without `max_restarts`, which ends the call."""

    def always_informs(row: Any) -> bool:
        """Whether the loop that writes no info is left out of the kernel."""
        return False

    def before_step(row: Any) -> None:
        pass

    def admits_reward(row: Any) -> bool:
        return is_finite(row.reward)


class Simulated(Raising):
    """The methods for a task with physics, which always writes its info.

    Beside a simulation, a second loop would save nothing, and be slow to compile.
    """

    def always_informs(row: Any) -> bool:
        return True


class Restarting(Simulated):
    """The methods for a failed step with `max_restarts`, which keeps the last good observation."""

    def before_step(row: Any) -> None:
        row.restarted = False
        row.kept = row.state

    def admits_reward(row: Any) -> bool:
        if not is_finite(row.reward):
            raise FloatingPointError(NOT_FINITE)
        return True


class Plain:
    """One agent, whose observation is what `observe` returns."""

    def show_start(row: Any, batch: Any, index: int, state: Any) -> None:
        row.observation = row.env.observe(state)

    def show_step(
        row: Any, batch: Any, index: int, state: Any, ended: bool, cut: bool, with_info: bool
    ) -> tuple[bool, bool]:
        """Write a step's observations, and return whether it terminated and was truncated."""
        observation = row.env.observe(state)
        row.observation = observation
        if with_info:
            row.next_observation = observation
        return ended, cut


def _nothing(row: Any, state: Any, with_info: bool) -> None:
    pass


def _show_global_state(row: Any, state: Any, with_info: bool) -> None:
    global_state = row.env.global_state(state)
    row.global_state = global_state
    if with_info:
        row.final_global_state = global_state


def _no_mask(row: Any, shown: Any, state: Any, agent: int, moves: bool) -> None:
    pass


def _full_mask(row: Any, shown: Any, state: Any, agent: int, moves: bool) -> None:
    shown.action_mask = row.legal if moves else row.idle


def _own_mask(row: Any, shown: Any, state: Any, agent: int, moves: bool) -> None:
    if moves:
        shown.action_mask = row.env.action_mask(state, agent)
        if not _any(shown.action_mask):
            raise ValueError(_NO_MOVE)
    else:
        shown.action_mask = row.idle


def _any(flags: Any) -> bool:
    found = False
    for index in range(len(flags)):
        found |= flags[index]
    return found


def _always_alive(row: Any, state: Any, agent: int) -> bool:
    return True


def _own_alive(row: Any, state: Any, agent: int) -> bool:
    return bool(row.env.alive(state, agent))


class _OneObserver:
    def show_start(row: Any, batch: Any, index: int, state: Any) -> None:
        row.show(row_at(row_at(batch, 0).agent_rows, index).shown, state, row.totals.is_over)
        row.show_global_state(state, False)

    def show_step(
        row: Any, batch: Any, index: int, state: Any, ended: bool, cut: bool, with_info: bool
    ) -> tuple[bool, bool]:
        agent_row = row_at(row_at(batch, 0).agent_rows, index)
        row.totals.is_over = ended | cut
        row.show(agent_row.shown, state, ended | cut)
        if with_info:
            agent_row.final = agent_row.shown
        row.show_global_state(state, with_info)
        return ended, cut


class Masked(_OneObserver):
    """One agent with an `action_mask`. Its last mask is its own too, for a value beyond the end."""

    def show(row: Any, shown: Any, state: Any, is_over: bool) -> None:
        shown.observation = row.env.observe(state)
        shown.action_mask = row.env.action_mask(state)
        if not _any(shown.action_mask):
            if not is_over:
                raise ValueError(_NO_MOVE)
            shown.action_mask = row.idle


class InTurns(_OneObserver):
    def show(row: Any, shown: Any, state: Any, is_over: bool) -> None:
        player = row.env.player(state)
        if not 0 <= player < row.agent_count:
            raise ValueError(_NO_PLAYER)
        shown.player = player
        shown.observation = row.env.observe(state, player)
        row.show_mask(shown, state, player, not is_over)


class Together:
    """A team. An agent's last observation comes in the step in which it leaves; then zeros."""

    def show(
        row: Any, batch: Any, agent_row: Any, state: Any, agent: int, acts: bool, has_left: bool
    ) -> None:
        agent_row.shown.alive = acts
        if acts | has_left:
            agent_row.shown.observation = row.env.observe(state, agent)
        else:
            agent_row.shown.observation = row_at(batch, 0).absent
        row.show_mask(agent_row.shown, state, agent, acts)

    def show_start(row: Any, batch: Any, index: int, state: Any) -> None:
        game = row.totals
        for agent in range(row.agent_count):
            agent_row = row_at(row_at(batch, 0).agent_rows, index * row.agent_count + agent)
            acts = row.is_alive(state, agent) and not game.is_over
            row.show(batch, agent_row, state, agent, acts, game.has_left[agent])
        row.show_global_state(state, False)

    def show_step(
        row: Any, batch: Any, index: int, state: Any, ended: bool, cut: bool, with_info: bool
    ) -> tuple[bool, bool]:
        game, survivors = row.totals, 0
        for agent in range(row.agent_count):
            agent_row = row_at(row_at(batch, 0).agent_rows, index * row.agent_count + agent)
            acted, lives = agent_row.shown.alive, row.is_alive(state, agent) and not ended
            game.has_left[agent] = acted and (cut or not lives)
            row.show(batch, agent_row, state, agent, lives and not cut, game.has_left[agent])
            if with_info:
                agent_row.final = agent_row.shown
                agent_row.agent_terminated = acted and not lives
                agent_row.agent_truncated = acted and lives and cut
            survivors += lives
        game.is_over = cut or not survivors
        row.show_global_state(state, with_info)
        return not survivors, cut and survivors > 0


def game_view(base: type, hooks: set[str], **constants: Any) -> type:
    """Return a class of methods for a game with these hooks. Others' code would not compile."""
    without_hook = _no_mask if constants["legal"] is None else _full_mask
    methods = {
        "show_global_state": _show_global_state if "global_state" in hooks else _nothing,
        "show_mask": _own_mask if "action_mask" in hooks else without_hook,
        "is_alive": _own_alive if "alive" in hooks else _always_alive,
    }
    return type(base.__name__, (base,), methods | constants)
