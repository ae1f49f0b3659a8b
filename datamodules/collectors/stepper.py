"""Host envs, with the observations that they wait on."""

import math
from typing import Any

import numpy as np
import optree
import torch

from lit_rl.core import Envs, SavedState, SlotTransitions
from lit_rl.core.nests import leaves
from lit_rl.errors import EnvNotFiniteError, NotFiniteError


class Stepper:
    """Steps envs that are numbered from `first`, refuses values that are not finite, and saves the envs."""

    def __init__(self, envs: Envs, first: int = 0) -> None:
        self.envs: Any = envs
        self.slots = np.arange(first, first + envs.count)

    def start(self, seeds: list[int], env_steps: int, saved: SavedState | None) -> str | None:
        """Restores the saved episodes, or else starts new ones. Returns why restoring failed, if it did."""
        cause = None
        if saved is not None and saved["envs"] is None:
            cause = "the checkpoint does not hold their state"
        elif saved is not None:
            self.obs = self.envs.restore(saved["envs"])
            own = _arrays(self.obs)
            if len(own) == len(saved["obs"]) and all(map(np.array_equal, own, saved["obs"], strict=True)):
                return None
            cause = "the env did not repeat itself when given the same seed and actions"
        self.obs = self.envs.reset(seeds, env_steps)
        require_finite(self.obs, "The env's first observation")
        return cause

    def send(self, action: np.ndarray | list[np.ndarray]) -> None:
        self.action = action
        self.envs.send(action)

    def receive(self) -> tuple[Any, list[SlotTransitions]]:
        """The step, and the transitions that it made."""
        step = self.envs.receive()
        transitions, self.obs = step.transitions(self.obs, self.action, self.slots), step.obs
        for each in transitions:
            if not (_is_finite(each.reward) and _is_finite(each.next_obs)):
                require_finite(each.action, "The policy's action", NotFiniteError)
                require_finite(each.reward, "The env's reward")
                require_finite(each.next_obs, "The env's observation")
        if step.episodes or getattr(step, "is_reset", None) is not None:
            require_finite(self.obs, "The env's first observation")
        return step, transitions

    def take_back(self, seeds: list[int]) -> None:
        self.obs = self.envs.take_back(seeds)
        require_finite(self.obs, "The env's first observation")

    def state(self) -> SavedState:
        return {"envs": self.envs.snapshot(), "obs": [torch.from_numpy(part) for part in _arrays(self.obs)]}

    def close(self) -> None:
        self.envs.close()


def _arrays(nest: object) -> list[np.ndarray]:
    nest = [turn.obs for turn in nest] if isinstance(nest, list) else nest
    return [leaf for leaf in leaves(nest) if isinstance(leaf, np.ndarray)]


def _is_finite(nest: object) -> bool:
    """The quickest test for a small array. An overflow fails it too, so a failure is looked at again."""
    if not isinstance(nest, np.ndarray):
        return all(map(_is_finite, _arrays(nest)))
    return nest.dtype.kind != "f" or math.isfinite(np.vdot(nest, nest))


def require_finite(nest: Any, source: str, error: type[NotFiniteError] = EnvNotFiniteError) -> None:
    if _is_finite(nest):
        return
    for path, leaf in zip(*optree.tree_flatten_with_path(nest)[:2], strict=True):
        if isinstance(leaf, np.ndarray) and not (finite := np.isfinite(leaf)).all():
            keys = "".join(f"[{key!r}]" for key in path if isinstance(key, str))
            raise error(f"{source}{keys} held {leaf[~finite][0]}")
