"""PettingZoo's games in turns, and through Shimmy, OpenSpiel's. A step is one move."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mindspore_envs.adapters.base import Adapter, Start, Step
from mindspore_envs.adapters.open_spiel import open_spiel_in
from mindspore_envs.adapters.pettingzoo_agents import PettingZooAgents, ending
from mindspore_envs.adapters.pettingzoo_rewards import TurnRewards
from mindspore_envs.core.nests import Nest, map_leaves
from mindspore_envs.spaces.agents import Team


class Turns(Adapter):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._agents = PettingZooAgents(source)
        self.reward_space = self._agents.rewards.space
        self.action_space = self._agents.actions.one_space
        is_discrete = isinstance(self.action_space, spaces.Discrete)
        self.team = Team(tuple(self._agents.rows), obeys_mask=is_discrete, turn_based=True)
        self.observation_space = self._agents.observation_space(
            self.team, self._agents.observations.one_space
        )
        self._open_spiel = open_spiel_in(getattr(source, "unwrapped", source))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        super().reset(seed=seed)
        if seed is None and self._open_spiel:  # With no seed, Shimmy would forget the last one.
            seed = int(self.np_random.integers(2**31))
        self._agents.start(seed, options)
        self._rewards = TurnRewards(self.source)
        if self._open_spiel:
            self._open_spiel.start()
        return self._observe(is_over=False), dict(self._movers_info())

    def step(self, action: Any) -> Step:
        game, count = self.source, len(self._agents.rows)
        mover = game.agent_selection
        for_all = map_leaves(lambda part: np.array([part] * count), action)
        own = self._agents.actions.part(for_all, self._agents.rows[mover])
        self._rewards.move(map_leaves(lambda part: part if part.ndim else part.item(), own))
        shown = dict(game.rewards)
        terminated = self._agents.flags(game.terminations)
        truncated = self._agents.flags(game.truncations)
        # A player that is out while the game goes on must be stepped once more, with no action.
        while not (is_over := all(map(self._is_out, game.agents))):
            if not self._is_out(game.agent_selection):
                break
            self._rewards.move(None)
        reward = self._agents.rewards(self._rewards.take(shown))
        if self._open_spiel and not self._open_spiel.count_move():
            reward[:] = 0  # Shimmy repeats what the last round paid.
        elif self._open_spiel and self._open_spiel.is_too_long:
            is_over = truncated[:] = True
        flags = ending(terminated, truncated, is_over)
        return self._observe(is_over), reward, *flags, dict(game.infos.get(mover) or {})

    def _is_out(self, name: Any) -> bool:
        return self.source.terminations[name] or self.source.truncations[name]

    def _movers_info(self) -> Any:
        return self.source.infos.get(self.source.agent_selection) or {}

    def _observe(self, is_over: bool) -> Nest:
        row = self._agents.rows[self.source.agent_selection]
        seen = self.source.observe(self.source.agent_selection)
        mask = None
        if self._agents.legal is not None:
            mask = (
                self._agents.idle[row]
                if is_over
                else self._agents.mask_of(row, seen, self._movers_info())
            )
        own = map_leaves(lambda column: column[row], self._agents.stacked({row: seen}))
        return self.team.observation(own, row, mask, self._agents.global_state())
