"""A replay of whole episodes, any of which can be evicted."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from lit_rl.core import ArraySpec, Arrivals
from lit_rl.datamodules.buffer import Buffer
from lit_rl.datamodules.frames import SPARE_SHARE


class StoredEpisode(NamedTuple):
    """A finished episode.

    Attributes:
        indices: Its transitions, in order.
        opponent: For diagnostics, and for eviction by true labels.
        lot: A uniform random number, drawn once.
    """

    indices: np.ndarray
    opponent: str | None
    lot: float


class EpisodeBuffer(Buffer):
    """Capacity counts transitions, and so does sampling. Episodes in progress are sampled but not evicted.

    Args:
        victims: Plans evictions: lists of episode numbers, of which one goes each time room is needed.

    Attributes:
        episodes: The finished ones by number, oldest first.
    """

    saved = (*Buffer.saved, "next_place", "arrival_order")

    def __init__(
        self,
        *args: Any,
        victims: Callable[["EpisodeBuffer"], list[list[int]]],
        random: np.random.Generator,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.victims, self.random = victims, random
        # A transition's `obs` lies at its index. Each episode's last one lies in the second half, whose
        # lowest free places are used first: the system gives no memory to those never written.
        self.frames = [np.zeros((2 * self.capacity, *leaf.shape), leaf.dtype) for leaf in self.leaves]
        self.next_place = np.zeros(self.capacity, np.int32)
        self.free_ends: list[int] = []
        self.ends_used = self.size = self.finished = 0
        self.order = np.arange(self.capacity)  # the indices in use, and then the free ones
        self.position = self.order.copy()  # the inverse
        self.arrival_order = np.zeros(self.capacity, np.int32)
        self.episodes: dict[int, StoredEpisode] = {}
        self.playing: list[list[int]] = [[] for _ in range(self.slots)]
        self.plan: list[list[int]] = []

    @staticmethod
    def bytes_per_obs(spec: ArraySpec) -> float:
        return (1 + SPARE_SHARE) * spec.size * np.dtype(spec.dtype).itemsize + 32

    def __len__(self) -> int:
        return self.size

    def place(self, arrivals: Arrivals) -> np.ndarray:
        rows = len(arrivals.slots)
        while self.size + rows > self.capacity:
            self._make_room()
        index = self.order[self.size : self.size + rows].copy()
        self.size += rows
        ends: list[Any] = []
        ended = (arrivals.terminated | arrivals.truncated).tolist()
        for row, (slot, new) in enumerate(zip(arrivals.slots.tolist(), index.tolist(), strict=True)):
            if steps := self.playing[slot]:
                ends.append(self.next_place[steps[-1]])
                self.successor[steps[-1]] = self.next_place[steps[-1]] = new
            else:
                ends.append(self._free_end())
            steps.append(new)
            self.next_place[new], self.arrival_order[(self.added + row) % self.capacity] = ends[-1], new
            if ended[row]:
                self._finish(slot, arrivals.opponents.get(slot))
        flatten: Any = self.structure.flatten_up_to
        for frames, obs, next_obs in zip(
            self.frames, flatten(arrivals.obs), flatten(arrivals.next_obs), strict=True
        ):
            frames[index], frames[ends] = obs, next_obs
        return index

    def uniform(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.order.take(random.integers(self.size, size=count))

    def held(self) -> np.ndarray:
        return self.order[: self.size]

    def newest(self, count: int) -> np.ndarray:
        return self.arrival_order[np.arange(self.added - count, self.added) % min(self.added, self.capacity)]

    def obs(self, index: np.ndarray) -> Any:
        return self.structure.unflatten([frames.take(index, axis=0) for frames in self.frames])

    def next_obs(self, index: np.ndarray) -> Any:
        return self.obs(self.next_place.take(index))

    def trajectories(self, episodes: Sequence[StoredEpisode]) -> tuple[Any, list[int]]:
        """The fields of `Trajectories`, as arrays."""
        parts = [part for each in episodes for part in (each.indices, self.next_place[each.indices[-1:]])]
        return self.obs(np.concatenate(parts)), [len(each.indices) + 1 for each in episodes]

    def some_episodes(self, random: np.random.Generator, count: int) -> list[StoredEpisode]:
        """Up to `count` different ones."""
        episodes = list(self.episodes.values())
        return [episodes[pick] for pick in random.choice(len(episodes), min(count, len(episodes)), False)]

    def cut_episodes(self) -> None:
        for slot, steps in enumerate(self.playing):
            if steps:
                self._finish(slot, None)

    def state_dict(self) -> dict[str, Any]:
        episodes = self.episodes.values()
        return super().state_dict() | {
            "frames": [torch.from_numpy(part) for part in self._frames_in_use()],
            "order": torch.from_numpy(self.order),
            "indices": torch.from_numpy(np.concatenate([self.order[:0], *(e.indices for e in episodes)])),
            "episodes": [(n, len(e.indices), e.opponent, e.lot) for n, e in self.episodes.items()],
            "counts": (self.ends_used, self.size, self.finished),
            "lists": (self.free_ends, self.playing, self.plan),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ends_used, self.size, self.finished = state["counts"]
        self.free_ends, self.playing, self.plan = state["lists"]
        self.order[:] = state["order"].numpy()
        self.position = self.order.argsort()
        super().load_state_dict(state)
        for part, saved in zip(self._frames_in_use(), state["frames"], strict=True):
            part[:] = saved.numpy()
        indices = iter(state["indices"].tolist())
        self.episodes = {
            number: StoredEpisode(np.array(list(islice(indices, length))), opponent, lot)
            for number, length, opponent, lot in state["episodes"]
        }

    def _frames_in_use(self) -> list[np.ndarray]:
        halves = slice(min(self.added, self.capacity)), slice(self.capacity, self.capacity + self.ends_used)
        return [frames[half] for frames in self.frames for half in halves]

    def _free_end(self) -> int:
        if self.free_ends:
            return self.free_ends.pop()
        self.ends_used += 1
        return self.capacity + self.ends_used - 1

    def _finish(self, slot: int, opponent: str | None) -> None:
        self.episodes[self.finished] = StoredEpisode(
            np.array(self.playing[slot]), opponent, self.random.random()
        )
        self.playing[slot] = []
        self.finished += 1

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
        if self.priorities is not None:
            self.priorities.remove(indices)
        self.size -= len(indices)
        tail, positions = slice(self.size, self.size + len(indices)), self.position[indices]
        stays = np.ones(len(indices), bool)
        stays[positions[positions >= self.size] - self.size] = False
        holes, moved = positions[positions < self.size], self.order[tail][stays]
        self.order[holes], self.position[moved] = moved, holes
        self.order[tail], self.position[indices] = indices, np.arange(tail.start, tail.stop)
