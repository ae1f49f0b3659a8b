"""Sums tensors over the CPU ranks of one machine through shared memory.

When every core is busy, gloo's polling thread competes with the training thread, and a reduction takes
longer than the update that it belongs to.
"""

import contextlib
import mmap
import os
import platform
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_rl.errors import RunError

SLOT_BYTES = 2**20
COUNTER_BYTES = 128  # a cache line pair for each rank's counter
SPIN_SECONDS = 0.005
PATIENCE_SECONDS = 30 * 60  # as torch's own collectives have


class SharedSum:
    """Each rank writes into its slot and raises its counter, waits for the others', then adds all slots.

    Rounds alternate between two sets of slots, so a fast rank never overwrites what a slow one is reading.
    """

    def __init__(self, descriptor: int, rank: int, size: int) -> None:
        self.descriptor, self.rank, self.size = descriptor, rank, size
        memory = mmap.mmap(descriptor, self.length(size))
        self.counters = memoryview(memory)[: size * COUNTER_BYTES].cast("q")[:: COUNTER_BYTES // 8]
        slots = torch.frombuffer(memory, dtype=torch.uint8, offset=size * COUNTER_BYTES)
        self.slots = slots.view(2, size, SLOT_BYTES)
        self.views: dict[tuple[torch.dtype, int], list[list[Tensor]]] = {}
        self.round = 0
        self._lock(rank)  # held until this process ends, which is how the others can tell

    @staticmethod
    def length(size: int) -> int:
        return size * (COUNTER_BYTES + 2 * SLOT_BYTES)

    @classmethod
    def connect(cls, rank: int, size: int, gather: Callable[[Any], list[Any]]) -> SharedSum | None:
        """None on every rank unless all of them can share the memory."""
        path = Path("/dev/shm", gather(f"lit-rl-{uuid.uuid4().hex}")[0])
        shared = None
        # Only x86 promises that other cores see the slot's contents before the counter.
        if platform.system() == "Linux" and platform.machine() == "x86_64":
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                os.posix_fallocate(descriptor, 0, cls.length(size))
                shared = cls(descriptor, rank, size)
                shared.counters[rank] = -1
        gather(None)
        # In containers of their own, ranks would each have made a different file.
        works = all(gather(shared is not None and list(shared.counters) == [-1] * size))
        path.unlink(missing_ok=True)
        return shared if works else None

    def __call__(self, flat: Tensor) -> Tensor:
        capacity = SLOT_BYTES // flat.element_size()
        if len(flat) > capacity:
            return torch.cat([self(part) for part in flat.split(capacity)])
        key = (flat.dtype, len(flat))
        if key not in self.views:
            self.views[key] = [list(slots) for slots in self.slots.view(flat.dtype)[..., : len(flat)]]
        self.round += 1
        slots = self.views[key][self.round % 2]
        slots[self.rank].copy_(flat)
        self.counters[self.rank] = self.round
        self._wait()
        total = slots[0] + slots[1]  # in rank order, so every rank rounds alike
        for slot in slots[2:]:
            total += slot
        return total

    def close(self) -> None:
        os.close(self.descriptor)

    def _wait(self) -> None:
        started = time.perf_counter()
        while min(self.counters) < self.round:
            waited = time.perf_counter() - started
            if waited < SPIN_SECONDS:
                os.sched_yield()
                continue
            time.sleep(waited / 50 if waited < 1 else 0.02)
            for rank in range(self.size):
                gone = rank != self.rank and (self._has_ended(rank) or waited > PATIENCE_SECONDS)
                if gone and self.counters[rank] < self.round:
                    raise RunError(f"Rank {self.rank} lost contact with rank {rank}.")

    def _has_ended(self, rank: int) -> bool:
        try:
            self._lock(rank)
        except OSError:
            return False
        return True

    def _lock(self, rank: int) -> None:
        import fcntl  # absent on Windows

        fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, rank)
