"""The record of one env's episode in progress."""

from collections.abc import Callable
from typing import Any

import numpy as np

LONGEST_REPLAY = 200_000  # actions kept per episode; an endless one must not fill the memory


class Game:
    """Every episode has its own seed, so playing its actions again restores the env without pickling it."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.seed = self.number = self.length = 0
        self.actions: list[Any] = []

    def next_seed(self, number: int) -> int:
        """Starts the record of episode `number`, and gives its seed."""
        self.number, self.length, self.actions = number, 0, []
        # An odd stride visits all 32-bit seeds, the widest that every env accepts, before it repeats one.
        return (self.seed + number * (self.seed >> 31 | 1)) % 2**32

    def note(self, action: Any) -> None:
        if self.length < LONGEST_REPLAY:
            self.actions.append(action.copy() if isinstance(action, np.ndarray) else action)
        self.length += 1


def snapshot_games(games: list[Any], own: Callable[[Any], dict[str, Any]]) -> list[dict[str, Any]] | None:
    """Each game's seed and number, with what `own` adds; None if any is too long to play again."""
    if any(game.length > LONGEST_REPLAY for game in games):
        return None
    return [{"seed": game.seed, "number": game.number, **own(game)} for game in games]


def numbers_in(info: dict[str, Any]) -> dict[str, float]:
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.number | np.bool_)
    }
