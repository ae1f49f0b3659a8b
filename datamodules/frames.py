"""Stores each frame of one observation array once."""

from collections import deque
from typing import Any

import numpy as np
import torch

from lit_rl.core import ArraySpec

SPARE_SHARE = 0.03  # the expected frames beyond one a step, for memory estimates


class FrameStore:
    """For `rows` steps of `envs` envs: the frames, and which of them make up each `obs` and `next_obs`.

    A step usually brings one new frame, which goes into a ring. Whatever cannot be pieced together from
    stored frames, such as an episode's first observation, takes spare slots that are added behind the ring.
    Overlaps are checked, never assumed, so nothing is lost whatever the env does.
    """

    def __init__(self, spec: ArraySpec, rows: int, envs: int) -> None:
        self.spec, self.rows, self.envs, self.depth = spec, rows, envs, spec.frames
        self.lifetime = rows + self.depth  # a frame stays in the stack for `depth` more steps
        self.ring = self.slots = self.lifetime * envs
        self.frames = np.zeros((self.ring, spec.size // self.depth), spec.dtype)
        self.obs_slots, self.next_slots = (np.zeros((rows * envs, self.depth), np.int32) for _ in range(2))
        self.current = np.zeros((envs, self.depth), np.int32)
        self.spares: deque[tuple[int, int]] = deque()  # the time of last use and the slot, oldest first
        self._ring_slots = np.arange(self.ring, dtype=np.int32)

    @staticmethod
    def bytes_per_step(spec: ArraySpec) -> float:
        return (
            (1 + SPARE_SHARE) * spec.size / spec.frames * np.dtype(spec.dtype).itemsize + 8 * spec.frames + 4
        )

    def add(self, time: int, obs: np.ndarray, next_obs: np.ndarray, fresh: list[int]) -> None:
        """`fresh` lists the envs whose `obs` is not the `next_obs` of their previous step."""
        before, after = obs.reshape(self.envs, self.depth, -1), next_obs.reshape(self.envs, self.depth, -1)
        for env in fresh:
            self.current[env] = self._place(time, before[env], self.current[env])
        row, first = time % self.rows * self.envs, time % self.lifetime * self.envs
        self.obs_slots[row : row + self.envs] = self.current
        self.frames[first : first + self.envs] = after[:, -1]
        if self.depth > 1:
            self.current[:, :-1] = self.current[:, 1:]
            for env in (after[:, :-1] != before[:, 1:]).any(axis=(1, 2)).nonzero()[0]:
                self.current[env, :-1] = self._place_anew(time, after[env, :-1])
        self.current[:, -1] = self._ring_slots[first : first + self.envs]
        self.next_slots[row : row + self.envs] = self.current

    def obs(self, index: np.ndarray) -> np.ndarray:
        return self._gather(self.obs_slots, index)

    def next_obs(self, index: np.ndarray) -> np.ndarray:
        return self._gather(self.next_slots, index)

    def state_dict(self, time: int) -> dict[str, Any]:
        """Views of the parts in use: saving copies nothing."""
        arrays = {name: torch.from_numpy(part) for name, part in self._parts(time).items()}
        return arrays | {"spares": torch.tensor(list(self.spares), dtype=torch.int64)}

    def load_state_dict(self, time: int, state: dict[str, Any]) -> None:
        self.spares = deque((used, slot) for used, slot in state["spares"].tolist())
        self.slots = self.ring + len(self.spares)
        self._grow(self.slots)
        for name, part in self._parts(time).items():
            part[:] = state[name].numpy()

    def _parts(self, time: int) -> dict[str, np.ndarray]:
        used = time * self.envs
        return {
            "ring_frames": self.frames[: min(used, self.ring)],
            "spare_frames": self.frames[self.ring : self.slots],
            "obs_slots": self.obs_slots[:used],
            "next_slots": self.next_slots[:used],
            "current": self.current,
        }

    def _gather(self, slots: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self.frames.take(slots.take(index, axis=0), axis=0).reshape(-1, *self.spec.shape)

    def _place(self, time: int, stack: np.ndarray, previous: np.ndarray) -> list[int]:
        """After a lost life, the stack goes on from the previous one."""
        if time and self.depth > 1 and np.array_equal(stack[:-1], self.frames[previous[1:]]):
            return [*previous[1:], *self._place_anew(time, stack[-1:])]
        return self._place_anew(time, stack)

    def _place_anew(self, time: int, stack: np.ndarray) -> list[int]:
        slots: list[int] = []
        for position, frame in enumerate(stack):
            repeats = position > 0 and np.array_equal(frame, stack[position - 1])
            slots.append(slots[-1] if repeats else self._spare_slot(time))
            self.frames[slots[-1]] = frame
        return slots

    def _spare_slot(self, time: int) -> int:
        if self.spares and self.spares[0][0] + self.lifetime <= time:
            _, slot = self.spares.popleft()
        else:
            slot, self.slots = self.slots, self.slots + 1
            if self.slots > len(self.frames):
                self._grow(self.slots + 64 + len(self.spares) // 16)
        self.spares.append((time, slot))
        return slot

    def _grow(self, slots: int) -> None:
        # In place: the system moves the pages instead of copying them, so memory does not double.
        self.frames.resize((slots, self.frames.shape[1]), refcheck=False)
