"""Actors that each keep their own pace."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait

from lit_rl.core import Envs, SavedState, Unit
from lit_rl.datamodules.collectors.actor_pool import ActorPool
from lit_rl.envs.workers.processes import Worker


class FreeActorPool(ActorPool):
    """Keeps every mailbox ordered, across cycles too, and takes whichever chunk has come.

    Attributes:
        ordered: For each actor, the mailboxes that it has been told to fill, in that order.
        due_since: For each actor, when the learner began to await the first of them.
        rows_left: The steps of the chunk in hand that are not stored yet.
    """

    workers: list[Worker]  # type: ignore[assignment]

    def start(self, seeds: list[int], saved: SavedState | None) -> str | None:
        self.ordered: list[deque[int]] = [deque() for _ in self.workers]
        self.due_since = [0.0] * len(self.workers)
        self.rows_left = 0
        self.rows: Iterator[None] = iter(())
        return super().start(seeds, saved)

    def plan(self, steps: int, random_steps: int) -> None:
        unstored = self.rows_left + self.settings.chunk_steps * sum(map(len, self.ordered))
        self.random_steps = random_steps - unstored

    def is_starved(self) -> bool:
        return not self.rows_left and not self.learner.ranks.all(self._next_actor(patience=0) is not None)

    def start_step(self) -> Sequence[Unit]:
        while not self.rows_left:
            if (actor := self._next_actor(self.settings.timeout)) is not None:
                self.rows = self.store(actor, self.ordered[actor].popleft())
                self.rows_left, self.due_since[actor] = self.settings.chunk_steps, time.monotonic()
        self.rows_left -= 1
        next(self.rows, None)
        return ()

    def envs_to_lend(self) -> Envs:
        self._drop_unstored()
        return super().envs_to_lend()

    def state(self) -> SavedState:
        """They are ahead of the replay, so their episodes could not go on."""
        return {"turn": 0, "actors": [{"envs": None}] * len(self.workers)}

    def close(self) -> None:
        try:
            if self.clock.finished or self.clock.interrupted:
                self._drop_unstored()  # or a slow game would be killed in mid-chunk, and never closed
        finally:
            super().close()

    def _next_actor(self, patience: float) -> int | None:
        """Of those with a chunk, or so late that they may have hung, the one that has waited longest."""
        self._order_all()
        ready, now = wait([worker.pipe for worker in self.workers], patience), time.monotonic()
        due = [
            actor
            for actor, worker in enumerate(self.workers)
            if worker.pipe in ready or now - self.due_since[actor] >= self.settings.timeout
        ]
        return min(due, key=self.due_since.__getitem__, default=None)

    def _order_all(self) -> None:
        steps = self.settings.chunk_steps
        for actor, ordered in enumerate(self.ordered):
            if not ordered:
                self.due_since[actor] = time.monotonic()
            for box in range(self.settings.queue):
                if box not in ordered:
                    self.order(actor, box, steps, self.random_steps, self.clock.env_steps)
                    self.random_steps -= steps
                    ordered.append(box)

    def _drop_unstored(self) -> None:
        self.rows_left = 0
        for actor, ordered in enumerate(self.ordered):
            while ordered:
                ordered.pop()
                self.receive(actor)
