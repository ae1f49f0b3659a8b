"""Prioritised experience replay."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lit_rl.core import at_least, between, positive
from lit_rl.functional.schedules import linear_schedule

FAN_OUT = 32  # a wide tree is shallow, and each level costs several NumPy calls whatever its width


@dataclass(frozen=True)
class Prioritised:
    """Sample transitions in proportion to their TD errors (Schaul et al., 2016).

    Args:
        alpha: The power to which errors are raised; 0 is uniform.
        beta: The power of the importance weights at the start. It rises linearly to 1 over the budget.
        epsilon: Added to each error, so that every transition can be drawn.
    """

    alpha: float = 0.6
    beta: float = 0.4
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        at_least("alpha", self.alpha, 0)
        between("beta", self.beta, 0, 1)
        positive("epsilon", self.epsilon)


class Priorities:
    """A tree in which each node holds the sum of its children, and each leaf a transition's priority."""

    def __init__(self, settings: Prioritised, capacity: int) -> None:
        self.settings = settings
        self.highest = 1.0
        self.levels: list[np.ndarray] = []  # from the leaves up, each `[parent, child]`
        while not self.levels or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            self.levels.append(np.zeros((capacity, FAN_OUT)))

    def add(self, index: np.ndarray) -> None:
        """New transitions get the highest priority so far, so each is soon seen."""
        self._set(index, self.highest)

    def remove(self, index: np.ndarray) -> None:
        self._set(index, 0.0)

    def update(self, index: np.ndarray, td_error: np.ndarray) -> None:
        priority = (np.abs(td_error, dtype=float) + self.settings.epsilon) ** self.settings.alpha
        # A diverged loss ends the run at the cycle's end; until then the sums must stay usable.
        priority = np.where(np.isfinite(priority), priority, self.highest)
        self.highest = max(self.highest, float(priority.max()))
        self._set(index, priority)

    def sample(
        self, random: np.random.Generator, count: int, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices, and importance weights scaled so that the batch's largest is 1."""
        index = np.zeros(count, np.int64)
        for level in reversed(self.levels):
            bounds = level[index].cumsum(axis=1)
            # A new draw on each level, so that rounding can never lead into an empty branch.
            point = random.random((count, 1)) * bounds[:, -1:]
            index = index * FAN_OUT + (bounds > point).argmax(axis=1)
        priority = self.levels[0].reshape(-1)[index]
        return index, (priority.min() / priority) ** linear_schedule(self.settings.beta, 1.0, progress)

    def state_dict(self) -> dict[str, Any]:
        return {"highest": self.highest, "levels": [torch.from_numpy(level) for level in self.levels]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.highest = state["highest"]
        self.levels = [level.numpy().copy() for level in state["levels"]]

    def _set(self, index: np.ndarray, priority: np.ndarray | float) -> None:
        for level in self.levels:
            level.reshape(-1)[index] = priority
            index = index // FAN_OUT
            priority = level[index].sum(axis=1)
