"""A ring of transitions from envs that step together."""

from typing import Any

import numpy as np
import optree
import torch

from lit_rl.core import BoxActions, EnvSpec, Step
from lit_rl.datamodules.frames import FrameStore


class ReplayBuffer:
    """The transition of env `e` at step `t` has the index `(t % rows) * envs + e`."""

    def __init__(self, spec: EnvSpec, capacity: int, envs: int, float_type: str = "float32") -> None:
        self.envs, self.rows = envs, max(capacity // envs, 1)
        self.capacity = self.rows * envs
        self.time = 0
        leaves: list[Any]
        leaves, self.structure = optree.tree_flatten(spec.obs)  # type: ignore[arg-type]
        self.stores = [FrameStore(leaf, self.rows, envs) for leaf in leaves]
        action_shape, action_type = _action_layout(spec, float_type)
        self.action = np.zeros((self.capacity, *action_shape), action_type)
        self.reward = np.zeros(self.capacity, float_type)
        self.terminated = np.zeros(self.capacity, bool)
        self.followed = np.zeros(self.capacity, bool)  # the env's next transition is stored, and continues it
        self.ongoing = np.zeros(envs, bool)  # the env's newest transition will be continued

    @staticmethod
    def bytes_per_step(spec: EnvSpec, float_type: str) -> float:
        action = np.zeros(*_action_layout(spec, float_type)).nbytes
        leaves: list[Any] = optree.tree_leaves(spec.obs)  # type: ignore[arg-type]
        return sum(map(FrameStore.bytes_per_step, leaves)) + action + np.dtype(float_type).itemsize + 2

    def __len__(self) -> int:
        return min(self.time, self.rows) * self.envs

    def newest(self, steps: int) -> np.ndarray:
        """The indices of the latest `steps` steps of all envs."""
        return np.arange((self.time - steps) * self.envs, self.time * self.envs) % self.capacity

    def add(self, obs: Any, action: np.ndarray, step: Step) -> None:
        fresh = [env for env, ongoing in enumerate(self.ongoing.tolist()) if not ongoing]
        flatten: Any = self.structure.flatten_up_to
        for store, before, after in zip(self.stores, flatten(obs), flatten(step.next_obs), strict=True):
            store.add(self.time, before, after, fresh)
        self.followed[self._last_row()] = self.ongoing
        self.time += 1
        newest = self._last_row()
        self.action[newest], self.reward[newest] = action, step.reward
        self.terminated[newest], self.followed[newest] = step.terminated, False
        self.ongoing = ~(step.terminated | step.truncated)

    def cut_episodes(self) -> None:
        """Marks the newest steps as truncated, for when the envs have been restarted."""
        self.ongoing[:] = False

    def obs(self, index: np.ndarray) -> Any:
        return self.structure.unflatten([store.obs(index) for store in self.stores])

    def gather(self, index: np.ndarray, steps: int, discount: float) -> tuple[Any, ...]:
        """The first six fields of `Transitions`. A span stops early at an ending or at the newest step."""
        last, reward = index, self.reward[index]
        discounts = np.full(len(index), discount, self.reward.dtype)
        for _ in range(steps - 1):
            goes_on = self.followed[last]
            last = (last + self.envs * goes_on) % self.capacity
            reward += goes_on * discounts * self.reward[last]
            np.multiply(discounts, discount, out=discounts, where=goes_on)
        next_obs = self.structure.unflatten([store.next_obs(last) for store in self.stores])
        return (
            self.obs(index),
            self.action.take(index, axis=0),
            reward,
            next_obs,
            self.terminated[last],
            discounts,
        )

    def state_dict(self) -> dict[str, Any]:
        columns = {name: torch.from_numpy(column) for name, column in self._columns().items()}
        stores = [store.state_dict(self.time) for store in self.stores]
        return {"time": self.time, "capacity": self.capacity, "stores": stores, **columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.time = state["time"]
        for name, column in self._columns().items():
            column[:] = state[name].numpy()
        for store, saved in zip(self.stores, state["stores"], strict=True):
            store.load_state_dict(self.time, saved)

    def _last_row(self) -> slice:
        first = (self.time - 1) % self.rows * self.envs
        return slice(first, first + self.envs)

    def _columns(self) -> dict[str, np.ndarray]:
        names = ("action", "reward", "terminated", "followed")
        return {name: getattr(self, name)[: len(self)] for name in names} | {"ongoing": self.ongoing}


def _action_layout(spec: EnvSpec, float_type: str) -> tuple[tuple[int, ...], str]:
    if isinstance(spec.action, BoxActions):
        return (spec.action.size,), float_type
    return ((len(spec.action.counts),) if spec.action.shape else ()), "int64"
