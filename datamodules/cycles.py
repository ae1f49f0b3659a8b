"""The loader that Lightning is given."""

from collections.abc import Callable, Iterator
from typing import Any

from lit_rl.core import Clock, Cycle, Work


class Cycles:
    """Each of its batches is a cycle. Without `__len__`, Lightning would read one ahead of training."""

    def __init__(self, clock: Clock, play: Callable[[Cycle], Iterator[Work]]) -> None:
        self.clock, self.play = clock, play

    def __len__(self) -> int:
        return self.clock.most_cycles()

    def __iter__(self) -> Iterator[Cycle]:
        while not self.clock.finished:
            yield Cycle(self.play)

    # The clock holds our position. Lightning warns on resuming unless these exist.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
