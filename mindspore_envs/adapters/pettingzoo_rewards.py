"""PettingZoo's rewards, as a row for each agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mindspore_envs.adapters.chain import layers_of
from mindspore_envs.core.nests import Array
from mindspore_envs.spaces.field import Shape
from mindspore_envs.spaces.layout import unbounded

Paid = Mapping[Any, Any]
_UTILITIES = "pettingzoo.utils."


class RewardRows:
    """Turns a dict of agents' rewards into an array with a row for each.

    An agent's reward is one number, or has the shape of its `reward_space(agent)`.
    """

    def __init__(self, source: Any) -> None:
        self._shapes = {name: _declared_shape(source, name) for name in source.possible_agents}
        self._largest = max(self._shapes.values())
        if any(len(own) > 1 and own != self._largest for own in self._shapes.values()):
            raise ValueError(
                f"The agents' rewards have the shapes {self._shapes}, and only vectors can be "
                "padded to one length. Flatten each reward and its reward_space."
            )
        self.space = unbounded(np.float32, (len(self._shapes), *self._largest))

    def __call__(self, paid: Paid) -> Array:
        """Return the rows. An undeclared shape is passed on, since `make` may know it."""
        values = [paid.get(name, 0.0) for name in self._shapes]
        if not self._largest and all(isinstance(value, (float, int)) for value in values):
            return np.array(values, float)
        # PettingZoo writes a plain 0 for no reward, whatever the shape.
        given = {row: value for row, value in enumerate(values) if np.ndim(value) or value}
        shapes, declared = {np.shape(value) for value in given.values()}, [*self._shapes.values()]
        if all(np.shape(value) == declared[row] for row, value in given.items()):
            shapes = {self._largest}
        if len(shapes) > 1:
            raise ValueError(f"The rewards {dict(paid)} do not fit the shapes {self._shapes}.")
        rows = np.zeros((len(values), *shapes.pop()))
        for row, value in given.items():
            rows.reshape(len(values), -1)[row, : np.size(value)] = np.ravel(value)
        return rows


def _declared_shape(source: Any, name: Any) -> Shape:
    layers = layers_of(source)
    # This wrapper of momaland's pays one number, and still shows the spaces of the game inside.
    for layer in layers:
        if type(layer).__name__ == "LinearizeReward" and name in getattr(layer, "weights", ()):
            return ()
    # PettingZoo's converters pass rewards on, but not their spaces.
    own = (layer for layer in layers if not type(layer).__module__.startswith(_UTILITIES))
    game = next(own, source)
    if callable(getattr(game, "reward_space", None)):
        space = game.reward_space(name)
    else:
        space = getattr(game, "reward_spaces", {}).get(name)
    return tuple(getattr(space, "shape", None) or ())


class TurnRewards:
    """Finds each player's reward in a game in turns, at the move that earns it.

    The rewards are those that the game's `last` will report.

    `last` itself tells a player only at its next turn, and the loser has none. `rewards` may have
    been cleared already, or be left over from an earlier move.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._unpaid = self._accumulated()
        self._accumulates = any(map(np.any, self._unpaid.values()))
        self._has_own_last = any(
            not type(layer).last.__module__.startswith(_UTILITIES)
            for layer in layers_of(game)
            if hasattr(type(layer), "last")
        )

    def _totals(self) -> Any:
        return getattr(self._game, "_cumulative_rewards", {})

    def _accumulated(self) -> dict[Any, Any]:
        return {name: _copied(total) for name, total in self._totals().items()}

    def move(self, action: Any) -> None:
        totals, mover = self._totals(), self._game.agent_selection
        # The API asks this of the game, but not all do it, PettingZoo's own included.
        if mover in totals:
            totals[mover] = np.zeros_like(totals[mover]) if _is_array(totals[mover]) else 0
        before = self._accumulated()
        self._game.step(action)
        for name, total in self._accumulated().items():
            earlier = before.get(name, 0.0)
            if _differ(total, earlier):
                self._unpaid[name] = self._unpaid.get(name, 0.0) + (total - earlier)
                self._accumulates = True

    def take(self, shown: Paid) -> Paid:
        """Return what each player has earned since the last call.

        `shown` is the game's `rewards`, which serves a game that never accumulates them.
        """
        if not self._accumulates:
            for name, reward in shown.items():
                self._unpaid[name] = self._unpaid.get(name, 0.0) - _copied(reward)
            return shown
        if self._has_own_last:
            self._check_last()
        paid, self._unpaid = self._unpaid, {}
        return paid

    def _check_last(self) -> None:
        told, total = self._game.last()[1], self._totals()[self._game.agent_selection]
        if not np.allclose(told, total, equal_nan=True):
            raise ValueError(
                f"last() pays {told} where the game has accumulated {total}, and the other "
                "players' rewards cannot be read through it. Change rewards in the game's step, or "
                "with a gymnasium.RewardWrapper in make's wrappers."
            )


def _is_array(value: Any) -> bool:
    return not isinstance(value, (float, int, np.generic))


def _copied(value: Any) -> Any:
    return np.array(value, float) if _is_array(value) else float(value)


def _differ(first: Any, second: Any) -> bool:
    unequal = first != second
    return unequal if isinstance(unequal, bool) else unequal.any()
