"""Correcting Shimmy's OpenSpiel environment where it departs from the game inside it."""

import math
from typing import Any


class OpenSpiel:
    def __init__(self, shimmy: Any) -> None:
        self._shimmy = shimmy
        # It loads the game again by name at every reset, and would drop a built game's parameters.
        shimmy.config = shimmy.config or shimmy._env.get_parameters()

    def start(self) -> None:
        # It counts chance events towards the game's greatest length, and would cut the game short.
        self._shimmy.game_length = -math.inf
        self._moves_left = self._shimmy.game_state.get_game().max_game_length()

    def count_move(self) -> bool:
        """Whether the game moved. Of moves made at the same time, it only notes all but one."""
        has_moved = not self._shimmy.simultaneous_actions
        self._moves_left -= has_moved
        return has_moved

    @property
    def is_too_long(self) -> bool:
        return self._moves_left <= 0 and not self._shimmy.game_state.is_terminal()


def open_spiel_in(game: Any) -> OpenSpiel | None:
    """Return the corrections for a game that is Shimmy's OpenSpiel environment, or else `None`.

    A game that holds one counts too, as PettingZoo's Hanabi does.
    """
    for part in (game, *getattr(game, "__dict__", {}).values()):
        if any(base.__name__ == "OpenSpielCompatibilityV0" for base in type(part).__mro__):
            return OpenSpiel(part)
    return None
