"""What envs give back when they are stepped, as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np

from lit_rl.core.spec import SOLO


class Episode(NamedTuple):
    """A whole game, with its raw return and the numbers in its last `info`."""

    env: int
    score: float
    length: int
    info: dict[str, float]
    opponent: str | None = None


class Arrivals(NamedTuple):
    """A transition for each of some slots of one group, all `[row, ...]`. A slot is one agent in one env.

    Attributes:
        opponents: By slot, the opponent of each game that ends here.
    """

    group: str
    slots: np.ndarray
    obs: Any
    action: np.ndarray
    reward: np.ndarray
    next_obs: Any
    terminated: np.ndarray
    truncated: np.ndarray
    opponents: dict[int, str | None]


class Step(NamedTuple):
    """The outcome of one action in every env, as `[env, ...]` arrays. No step spans a reset."""

    next_obs: Any  # at an ending, the final observation
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    obs: Any  # what to act on next: `next_obs`, or after an ending the next episode's first observation
    episodes: list[Episode]

    def arrivals(self, obs: Any, action: np.ndarray, slots: np.ndarray) -> list[Arrivals]:
        """The transitions that this step closed, given what it was a step from."""
        opponents = {episode.env: episode.opponent for episode in self.episodes}
        outcome = self.reward, self.next_obs, self.terminated, self.truncated
        return [Arrivals(SOLO, slots, obs, action, *outcome, opponents)]


class Turn(NamedTuple):
    """The agent that one env waits for, and its observation as a batch of one."""

    group: str
    obs: Any


class TeamStep(NamedTuple):
    """The outcome of one decision in every env. Any number of agents' earlier decisions may have ended."""

    closed: list[Arrivals]
    obs: list[Turn]
    episodes: list[Episode]

    def arrivals(self, obs: Any, action: Any, slots: np.ndarray) -> list[Arrivals]:
        return self.closed
