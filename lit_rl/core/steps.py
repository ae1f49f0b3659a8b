"""What envs give back when they are stepped."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lit_rl.core.nests import HostObs, Obs, map_leaves
from lit_rl.core.spec import SOLO


class Relabels(NamedTuple):
    """Other goals for each of an episode's last steps, all `[step, goal]`.

    Attributes:
        later: The goal is what was achieved by the step that came so many after this one.
    """

    later: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


class Episode(NamedTuple):
    """A whole game, with its raw return, the numbers in its last `info`, and which variant of the task."""

    env: int
    score: float
    length: int
    info: dict[str, float]
    variant: str | None = None
    relabels: Relabels | None = None


class EpisodeTotals(NamedTuple):
    episodes: float
    score: float
    length: float


class SlotTransitions(NamedTuple):
    """A transition for each of some slots of one group, all `[row, ...]`. A slot is one agent in one env.

    Attributes:
        episodes: By slot, each single agent's game that ends here.
    """

    group: str
    slots: np.ndarray
    obs: HostObs
    action: np.ndarray
    reward: np.ndarray
    next_obs: HostObs
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: dict[int, Episode]

    def only(self, rows: np.ndarray) -> SlotTransitions:
        return SlotTransitions._make(
            (self.group, *map_leaves(lambda leaf: leaf[rows], self[1:-1]), self.episodes)
        )


class Step(NamedTuple):
    """The outcome of one action in every env, as `[env, ...]` arrays. No transition spans a reset.

    Attributes:
        next_obs: At an ending, the final observation.
        obs: What to act on next: `next_obs`, or the first observation of an env that has reset at once.
        is_reset: The envs that spent this step on a reset, and so made no transition. None if there are none.
    """

    next_obs: HostObs
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    obs: HostObs
    episodes: list[Episode]
    is_reset: np.ndarray | None = None

    @property
    def starts_episode(self) -> np.ndarray:
        """The envs whose next decision is made with nothing to remember."""
        ended = self.terminated | self.truncated
        return ended if self.is_reset is None else ended | self.is_reset

    def transitions(self, obs: HostObs, action: np.ndarray, slots: np.ndarray) -> list[SlotTransitions]:
        """Those that this step made, given what it was a step from."""
        rows = slots, obs, action, self.reward, self.next_obs, self.terminated, self.truncated
        if self.is_reset is not None:
            if not (kept := ~self.is_reset).any():
                return []
            rows = map_leaves(lambda leaf: leaf[kept], rows)
        return [SlotTransitions(SOLO, *rows, {episode.env: episode for episode in self.episodes})]


class TensorStep(NamedTuple):
    """A `Step` on the envs' device. `is_reset` is None only from envs that never spend a step so."""

    next_obs: Obs
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    obs: Obs
    is_reset: Tensor | None = None


class Turn(NamedTuple):
    """Agents of one group that the envs wait for, with a row of `obs` for each one's slot."""

    group: str
    obs: HostObs
    slots: np.ndarray


def by_group(turns: list[Turn], act: Callable[[str, HostObs, np.ndarray], np.ndarray]) -> list[np.ndarray]:
    """The actions for each turn, from one call of `act(group, obs, slots)` for each group that is waiting."""
    waiting = defaultdict(list)
    for turn in turns:
        waiting[turn.group].append(turn[1:])
    chosen = {
        group: act(group, *map_leaves(lambda *rows: np.concatenate(rows), *own))
        for group, own in waiting.items()
    }
    actions = []
    for group, _, slots in turns:
        actions.append(chosen[group][: len(slots)])
        chosen[group] = chosen[group][len(slots) :]
    return actions


class TeamStep(NamedTuple):
    """What came of the decisions that the envs waited for. Any agents' earlier ones may have ended too."""

    closed: list[SlotTransitions]
    obs: list[Turn]
    episodes: list[Episode]

    def transitions(self, obs: object, action: object, slots: np.ndarray) -> list[SlotTransitions]:
        return self.closed
