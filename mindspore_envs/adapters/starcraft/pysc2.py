"""PySC2, the whole game of StarCraft II for one or two players."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.adapters.starcraft.pysc2_calls import RAW_UNITS, Calls, unit_rows
from mindspore_envs.adapters.starcraft.pysc2_fields import Fields
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.agents import Team
from mindspore_envs.spaces.layout import Layout, repeated, space_of, unbounded

MARK = "observation_spec"
# A mini-game's timer is in its map, which reports a result when that runs out. An ending from this
# game loop on is the timer's. There are 16 loops to a second, and four maps have no other ending.
_MINI_GAME_TIMERS = {
    "BuildMarines": 0,
    "CollectMineralsAndGas": 0,
    "CollectMineralShards": 0,
    "MoveToBeacon": 0,
    "DefeatRoaches": 120 * 16,
    "DefeatZerglingsAndBanelings": 120 * 16,
    "FindAndDefeatZerglings": 180 * 16,
}


def fits(source: Any) -> bool:
    if not all(callable(getattr(source, name, None)) for name in (MARK, "action_spec")):
        return False
    players = source.action_spec()
    if not isinstance(players, (tuple, list)) or not players:
        return False
    return all(hasattr(spec, "functions") and hasattr(spec, "types") for spec in players)


class PySC2Env(Adapter):
    """A PySC2 game as a Gymnasium environment, with the observation fields that you pick.

    Build it in the factory that you give `make`. The fields are under `observation["observation"]`.
    An action is a dict of integers: `function`, and a key for each type of argument, and
    `observation["action_mask"]` has the same keys. Two players lie on an agent axis.

    Args:
        game: An `SC2Env`, or a wrapper round one, with one or two agents.
        fields: The fields of fixed shape to show. By default, all of them.
        padded: The fields of varying length to show, each with the most rows that it may have. Each
            is padded with zeros, and `name + "_count"` says how many rows are real. More rows are
            an error. With raw actions, `raw_units` is always shown, by default with 512 rows.

    Raises:
        TypeError: `game` is not an `SC2Env`.
        ValueError: A field is unknown, or the two players have different interface formats.

    Example:
        >>> from pysc2.env import mock_sc2_env, sc2_env
        >>> def build():  # PySC2's mock stands in for the game here.
        ...     sizes = sc2_env.Dimensions(screen=16, minimap=8)
        ...     game = mock_sc2_env.SC2TestEnv(
        ...         players=[sc2_env.Agent(sc2_env.Race.terran)],
        ...         agent_interface_format=sc2_env.AgentInterfaceFormat(sizes),
        ...     )
        ...     return PySC2Env(game, fields=["player"], padded={"cargo": 8})
        >>> make(build, 2).observation_space["observation"].shape
        {'player': (2, 11), 'cargo': (2, 8, 7), 'cargo_count': (2,)}
    """

    def __init__(
        self,
        game: Any,
        fields: Sequence[str] | None = None,
        padded: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(game)
        seen, accepted, players = _specs_of(game)
        if not isinstance(padded, (Mapping, type(None))):
            raise TypeError(f'padded must be a dict, as in {{"cargo": 8}}, got {padded!r}.')
        needed = {RAW_UNITS: rows} if (rows := unit_rows(accepted)) else {}
        self._fields = Fields(seen, fields, {**needed, **(padded or {})})
        self._calls = Calls(accepted, self._fields.rows.get(RAW_UNITS))
        names = tuple(f"player_{index}" for index in range(players)) if players > 1 else ()
        self.team = Team(names, obeys_mask=True)
        self._masks: Nest = None
        axis, own = self.team.axis, space_of(self._fields.spaces())
        masks = {name: unbounded(bool, (*axis, n)) for name, n in self._calls.widths().items()}
        alive = unbounded(bool, axis) if axis else None
        self.observation_space = space_of(
            self.team.observation(repeated(own, players) if axis else own, alive, masks, None)
        )
        self.action_space = space_of(self._calls.spaces(axis))
        self._action = Layout(self.action_space, "action", narrow=False)
        if axis:
            self.reward_space = unbounded(np.float32, axis)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)  # The game takes its own seed only when it is built.
        if options:
            raise ValueError(f"PySC2 takes no reset options, got {options}. Leave them out.")
        return self._observed(self.source.reset(), is_over=False), {}

    def step(self, action: Any) -> Step:
        from pysc2.lib.actions import FunctionCall

        calls = [FunctionCall(*self._calls.call(own)) for own in self._checked(action)]
        timesteps = self.source.step(calls)
        is_over = bool(timesteps[0].last())
        truncated = is_over and (bool(timesteps[0].discount) or self._timer_ran_out(timesteps[0]))
        terminated = is_over and not truncated
        observation = self._observed(timesteps, is_over)
        if not (axis := self.team.axis):
            return observation, float(timesteps[0].reward), terminated, truncated, {}
        reward = np.array([timestep.reward for timestep in timesteps], np.float32)
        info = self.team.endings(np.full(axis, terminated), np.full(axis, truncated))
        return observation, reward, terminated, truncated, info

    def _timer_ran_out(self, last: Any) -> bool:
        game = layers_of(self.source)[-1]
        timer = _MINI_GAME_TIMERS.get(getattr(game, "map_name", ""))
        if timer is None or getattr(game, "_discount_zero_after_timeout", False):
            return False
        return bool(last.observation["game_loop"][0] >= timer)

    def _checked(self, action: Any) -> list[Nest]:
        """Check an action, and split it by player.

        The driver has checked the policy's action, but a wrapper may have made this one.
        """
        parts = self._action.check_action(action, ())
        for field, part, mask in zip(self._action.fields, parts, self._masks.values(), strict=True):
            self.team.check_part(field, part[None], mask[None], None)
        if not self.team.axis:
            return [self._action.join(parts)]
        return [self._action.join(own) for own in zip(*parts, strict=True)]

    def _observed(self, timesteps: Sequence[Any], is_over: bool) -> dict[str, Nest]:
        seen = [timestep.observation for timestep in timesteps]
        each = [(self._fields.read(own), self._calls.masks(own)) for own in seen]
        axis = self.team.axis
        own, self._masks = map_leaves(lambda *parts: np.stack(parts), *each) if axis else each[0]
        alive = np.full(axis, not is_over) if axis else None
        return self.team.observation(own, alive, map_leaves(np.copy, self._masks), None)


def _specs_of(game: Any) -> tuple[Any, Any, int]:
    """Return one player's observation spec and action spec, and the number of players."""
    if not fits(game):
        raise TypeError(
            "PySC2Env takes an SC2Env that was built with an AgentInterfaceFormat, got "
            f"{game!r:.80}."
        )
    seen, accepted = game.observation_spec(), game.action_spec()
    forms = [(dict(own), spec.types) for own, spec in zip(seen, accepted, strict=True)]
    if any(form != forms[0] for form in forms):
        raise ValueError(
            "Both players must have the same fields and arguments to share tensors. Give the game "
            "one agent_interface_format, not a list."
        )
    return seen[0], accepted[0], len(forms)


adapt = PySC2Env
