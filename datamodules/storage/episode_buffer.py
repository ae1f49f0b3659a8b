"""A replay of whole episodes, any of which can be evicted."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.core import ArraySpec, SavedState, SlotTransitions, Trajectories
from lit_rl.datamodules.storage.buffer import HostFedBuffer
from lit_rl.datamodules.storage.frames import SPARE_SHARE, FrameStore


class StoredEpisode(NamedTuple):
    """A finished episode.

    Attributes:
        indices: Its transitions, in order.
        variant: Such as its opponent. For diagnostics, and for eviction by true labels.
        lot: A uniform random number, drawn once.
        score: The sum of its rewards.
    """

    indices: np.ndarray
    variant: str | None
    lot: float
    score: float = 0.0


class EpisodeBuffer(HostFedBuffer):
    """Capacity counts transitions, and so does sampling. Episodes in progress are sampled but not evicted.

    Args:
        victims: Plans evictions: lists of episode numbers, of which one goes each time room is needed.

    Attributes:
        episodes: The finished ones by number, oldest first.
    """

    def __init__(
        self,
        *args: Any,
        victims: Callable[[EpisodeBuffer], list[list[int]]],
        random: np.random.Generator,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.victims, self.random = victims, random
        self.reward = self.uploads.writer(self.columns.reward, readable=True)
        # A transition's `obs` lies at its index. Each episode's last one lies in the second half, whose
        # lowest free places are used first: the system gives no memory to those never written.
        self.stores = [
            FrameStore(each, 1, 2 * self.capacity, self.capacity, self.device) for each in self.arrays
        ]
        self._order = torch.arange(
            self.capacity, device=self.device
        )  # the indices in use, then the free ones
        next_places = self.stores[0].next_places
        for store in self.stores:
            store.obs_places[:, 0], store.next_places = self._order, next_places
        self.frames = [self.uploads.writer(store.frames) for store in self.stores]
        self.next_place = self.uploads.writer(next_places[:, 0], readable=True)
        self.free_ends: list[int] = []
        self.ends_used = self.length = self.finished = 0
        self.order = self.uploads.writer(self._order, readable=True)
        self.order[:] = self.position = np.arange(self.capacity)  # the inverse
        self.arrival_order = np.zeros(self.capacity, np.int32)
        self.episodes: dict[int, StoredEpisode] = {}
        self.playing: list[list[int]] = [[] for _ in range(self.slots)]
        self.plan: list[list[int]] = []

    @staticmethod
    def bytes_per_obs(spec: ArraySpec) -> float:
        return (1 + SPARE_SHARE) * spec.size * np.dtype(spec.dtype).itemsize + 32

    def __len__(self) -> int:
        return self.length

    def place(self, transitions: SlotTransitions) -> np.ndarray:
        rows = len(transitions.slots)
        while self.length + rows > self.capacity:
            self._make_room()
        index = self.order[self.length : self.length + rows].copy()
        self.length += rows
        ends: list[Any] = []
        for row, (slot, new) in enumerate(zip(transitions.slots.tolist(), index.tolist(), strict=True)):
            if steps := self.playing[slot]:
                ends.append(self.next_place[steps[-1]])
                self.successor[steps[-1]] = self.next_place[steps[-1]] = new
            else:
                ends.append(self._free_end())
            steps.append(new)
            self.next_place[new], self.arrival_order[(self.added + row) % self.capacity] = ends[-1], new
        flatten = self.structure.flatten_up_to
        for frames, obs, next_obs in zip(
            self.frames, flatten(transitions.obs), flatten(transitions.next_obs), strict=True
        ):
            frames[index], frames[np.array(ends)] = obs.reshape(rows, -1), next_obs.reshape(rows, -1)
        return index

    def add(self, transitions: SlotTransitions) -> None:
        super().add(transitions)
        for slot in transitions.slots[transitions.terminated | transitions.truncated].tolist():
            episode = transitions.episodes.get(slot)
            self._finish(slot, episode.variant if episode else None)

    def held(self, position: Tensor) -> Tensor:
        return self._order.index_select(0, position)

    def newest(self, count: int) -> Tensor:
        numbers = np.arange(self.added - count, self.added) % min(self.added, self.capacity)
        return torch.from_numpy(self.arrival_order[numbers]).to(self.device)

    def trajectories(self, episodes: Sequence[StoredEpisode]) -> Trajectories:
        self.uploads.flush()
        parts = [part for each in episodes for part in (each.indices, self.next_place[each.indices[-1:]])]
        places = torch.from_numpy(np.concatenate(parts)).to(self.device)
        arrays = [store.frames[places].view(len(places), *store.spec.shape) for store in self.stores]
        return Trajectories(self.structure.unflatten(arrays), [len(each.indices) + 1 for each in episodes])

    def some_episodes(self, random: np.random.Generator, count: int) -> list[StoredEpisode]:
        """Up to `count` different ones."""
        episodes = list(self.episodes.values())
        return [episodes[pick] for pick in random.choice(len(episodes), min(count, len(episodes)), False)]

    def cut_episodes(self) -> None:
        for slot, steps in enumerate(self.playing):
            if steps:
                self._finish(slot, None)

    def state_dict(self) -> SavedState:
        episodes = self.episodes.values()
        return super().state_dict() | {
            "frames": self._frames_in_use(),
            "order": self._order,
            "next_place": torch.from_numpy(self.next_place[: self.added]),
            "arrival_order": torch.from_numpy(self.arrival_order[: self.added]),
            "indices": torch.from_numpy(np.concatenate([self.order[:0], *(e.indices for e in episodes)])),
            "episodes": [(n, len(e.indices), e.variant, e.lot) for n, e in self.episodes.items()],
            "counts": (self.ends_used, self.length, self.finished),
            "lists": (self.free_ends, self.playing, self.plan),
        }

    def load_state_dict(self, state: SavedState) -> None:
        self.ends_used, self.length, self.finished = state["counts"]
        self.free_ends, self.playing, self.plan = state["lists"]
        self.order[:] = state["order"].numpy()
        self.position = self.order[:].argsort()
        self.next_place[: state["added"]] = state["next_place"].numpy()
        self.arrival_order[: state["added"]] = state["arrival_order"].numpy()
        self.reward[: state["added"]] = state["reward"].numpy()
        super().load_state_dict(state)
        for part, saved in zip(self._frames_in_use(), state["frames"], strict=True):
            part.copy_(saved.view(part.shape))
        indices = iter(state["indices"].tolist())
        self.episodes = {
            number: self._episode(list(islice(indices, length)), variant, lot)
            for number, length, variant, lot in state["episodes"]
        }

    def _frames_in_use(self) -> list[Tensor]:
        halves = slice(min(self.added, self.capacity)), slice(self.capacity, self.capacity + self.ends_used)
        return [store.frames[half] for store in self.stores for half in halves]

    def _free_end(self) -> int:
        if self.free_ends:
            return self.free_ends.pop()
        self.ends_used += 1
        return self.capacity + self.ends_used - 1

    def _finish(self, slot: int, variant: str | None) -> None:
        self.episodes[self.finished] = self._episode(self.playing[slot], variant, self.random.random())
        self.playing[slot] = []
        self.finished += 1

    def _episode(self, steps: list[int], variant: str | None, lot: float) -> StoredEpisode:
        indices = np.array(steps)
        return StoredEpisode(indices, variant, lot, float(self.reward[indices].sum()))

    def _make_room(self) -> None:
        if not self.episodes:  # those in progress fill the buffer: the longest loses its older half
            steps = max(self.playing, key=len)
            dropped = steps[: (len(steps) + 1) // 2]
            del steps[: len(dropped)]
            self._release(np.array(dropped), has_end=not steps)
            return
        self.plan = self.plan or self.victims(self)[::-1]
        for number in self.plan.pop():
            self._release(self.episodes.pop(number).indices, has_end=True)

    def _release(self, indices: np.ndarray, has_end: bool) -> None:
        """Swaps the indices with the last ones in use."""
        if has_end:
            self.free_ends.append(int(self.next_place[indices[-1]]))
        self.note_change(indices, is_held=False)
        self.length -= len(indices)
        tail, positions = slice(self.length, self.length + len(indices)), self.position[indices]
        stays = np.ones(len(indices), bool)
        stays[positions[positions >= self.length] - self.length] = False
        holes, moved = positions[positions < self.length], self.order[tail][stays]
        self.order[holes], self.position[moved] = moved, holes
        self.order[tail], self.position[indices] = indices, np.arange(tail.start, tail.stop)
