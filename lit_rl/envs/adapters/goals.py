"""Hindsight (Andrychowicz et al., 2017): what an episode would have paid for goals that it did achieve."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np

from lit_rl.core import Relabels, between, one_of, whole
from lit_rl.core.spec import ACHIEVED, DESIRED
from lit_rl.errors import SetupError, notices

LONGEST_RECORD = 100_000  # steps; an endless episode must not fill the memory


@dataclass(frozen=True)
class Hindsight:
    """Replay steps as if a goal that was achieved later in their episode had been the desired one.

    Args:
        share: The share of a batch that is relabelled. 0.8 is four such goals for each true one.
        strategy: The goal is what any later step achieved, or what the episode's last one did.
        goals: How many are drawn for each step as its episode ends. Each replay takes one of them.
    """

    share: float = 0.8
    strategy: Literal["future", "final"] = "future"
    goals: int = 16

    def __post_init__(self) -> None:
        between("Hindsight's share", self.share, 0, 1)
        one_of("Hindsight's strategy", self.strategy, ("future", "final"))
        whole("Hindsight's goals", self.goals, maximum=1024)

    @property
    def goals_kept(self) -> int:
        return self.goals if self.strategy == "future" else 1


class GoalRecord:
    """One env's episode in progress. Its draws come from the episode's seed, so resuming needs no state."""

    def __init__(self, env: gymnasium.Env, settings: Hindsight) -> None:
        parts = getattr(env.observation_space, "spaces", None)
        if not (isinstance(parts, Mapping) and {ACHIEVED, DESIRED} <= parts.keys()):
            raise SetupError(f"Hindsight needs a Dict observation with the parts {ACHIEVED} and {DESIRED}.")
        if parts[ACHIEVED].shape is None or parts[ACHIEVED].shape != parts[DESIRED].shape:
            raise SetupError(f"Hindsight needs {ACHIEVED} and {DESIRED} to be arrays of one shape.")
        if not env.has_wrapper_attr("compute_reward"):
            raise SetupError("Hindsight needs the env's compute_reward(achieved_goal, desired_goal, info).")
        self.settings, self.compute_reward = settings, env.get_wrapper_attr("compute_reward")
        self.has_warned = False
        can_tell = env.has_wrapper_attr("compute_terminated")
        self.compute_terminated = env.get_wrapper_attr("compute_terminated") if can_tell else None

    def begin(self, seed: int) -> None:
        self.seed = seed
        self.steps: deque[tuple[np.ndarray, np.ndarray, float, dict[str, Any]]] = deque(maxlen=LONGEST_RECORD)

    def note(self, obs: Any, reward: float, info: dict[str, Any]) -> None:
        goals = np.array(obs[ACHIEVED], ndmin=1), np.array(obs[DESIRED], ndmin=1)
        self.steps.append((*goals, reward, dict(info)))

    def relabels(self) -> Relabels:
        """From one call of `compute_reward`, which also gets the true goals, as a check."""
        achieved, desired, paid, infos = map(np.array, zip(*self.steps, strict=True))
        step = np.arange(count := len(achieved))[:, None]
        later = count - 1 - step
        if self.settings.strategy == "future":
            later = np.random.default_rng(self.seed).integers(later + 1, size=(count, self.settings.goals))
        rows = np.broadcast_to(step, later.shape).ravel()
        goals = achieved[(step + later).ravel()]
        asked = np.concatenate([rows, step[:, 0]])
        reward = np.asarray(
            self.compute_reward(achieved[asked], np.concatenate([goals, desired]), infos[asked])
        )
        if reward.size != len(asked) or not np.isfinite(reward).all():
            raise SetupError(
                "The env's compute_reward must give a finite reward for each goal of a batch. "
                f"For {len(asked)} goals it gave {np.isfinite(reward).sum()}."
            )
        reward = reward.ravel().astype(float)
        self._compare(reward[len(rows) :], paid)
        terminated = self._terminated(achieved[rows], goals, infos[rows])
        return Relabels(later, reward[: len(rows)].reshape(later.shape), terminated.reshape(later.shape))

    def _terminated(self, achieved: np.ndarray, goals: np.ndarray, infos: np.ndarray) -> np.ndarray:
        """One at a time: Gymnasium-Robotics' own take no batches."""
        if self.compute_terminated is not None:
            try:
                return np.array(list(map(self.compute_terminated, achieved, goals, infos, strict=True)), bool)
            except NotImplementedError:
                self.compute_terminated = None
        return np.zeros(len(goals), bool)

    def _compare(self, computed: np.ndarray, paid: np.ndarray) -> None:
        if not (self.has_warned or np.allclose(computed, paid, rtol=1e-4, atol=1e-5)):
            self.has_warned = True
            notices.warning(
                "The env's compute_reward does not give the rewards that its step pays, so relabelled steps "
                "teach another task. A wrapper that changes rewards must change compute_reward too."
            )
