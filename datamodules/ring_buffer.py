"""The usual replay: the newest transition takes the place of the oldest."""

from typing import Any

import numpy as np
import torch

from lit_rl.core import ArraySpec, Arrivals
from lit_rl.datamodules.buffer import Buffer
from lit_rl.datamodules.frames import FrameStore

NEVER = -(2**62)


class RingBuffer(Buffer):
    """The transition that arrived as number n has the index `n % capacity`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A slot that stays away for longer has its observation stored again, as the ring moves on.
        self.patience = self.slots + min(32 * self.slots, self.capacity // 100)
        self.stores = [FrameStore(leaf, self.capacity, self.slots, self.patience) for leaf in self.leaves]
        self.latest = [NEVER] * self.slots  # the number of each slot's newest transition
        self.ongoing = [False] * self.slots  # its next transition will continue that one

    @staticmethod
    def bytes_per_obs(spec: ArraySpec) -> float:
        return FrameStore.bytes_per_step(spec)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def place(self, arrivals: Arrivals) -> np.ndarray:
        capacity, end = self.capacity, self.added + len(arrivals.slots)
        ended = (arrivals.terminated | arrivals.truncated).tolist()
        fresh = {}  # by row, whether the slot's previous frames may still be shared
        for row, slot in enumerate(arrivals.slots.tolist()):
            number, previous = self.added + row, self.latest[slot]
            is_recent = number - previous <= self.patience
            if not (is_recent and self.ongoing[slot]):
                fresh[row] = is_recent
            if self.ongoing[slot] and end - previous <= capacity:
                self.successor[previous % capacity] = number % capacity
            self.latest[slot], self.ongoing[slot] = number, not ended[row]
        numbers = np.arange(self.added, end)
        index = numbers % capacity
        flatten: Any = self.structure.flatten_up_to
        for store, obs, next_obs in zip(
            self.stores, flatten(arrivals.obs), flatten(arrivals.next_obs), strict=True
        ):
            store.add(numbers, index, arrivals.slots, obs, next_obs, fresh)
        return index

    def uniform(self, random: np.random.Generator, count: int) -> np.ndarray:
        return random.integers(len(self), size=count)

    def newest(self, count: int) -> np.ndarray:
        return np.arange(self.added - count, self.added) % len(self)

    def obs(self, index: np.ndarray) -> Any:
        return self.structure.unflatten([store.obs(index) for store in self.stores])

    def next_obs(self, index: np.ndarray) -> Any:
        return self.structure.unflatten([store.next_obs(index) for store in self.stores])

    def cut_episodes(self) -> None:
        self.ongoing = [False] * self.slots

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "stores": [store.state_dict(self.added) for store in self.stores],
            "latest": torch.tensor(self.latest),
            "ongoing": torch.tensor(self.ongoing),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.latest, self.ongoing = state["latest"].tolist(), state["ongoing"].tolist()
        for store, saved in zip(self.stores, state["stores"], strict=True):
            store.load_state_dict(self.added, saved)
