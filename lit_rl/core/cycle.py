"""The work of one Lightning batch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lit_rl.core.batches import Rollout, Trajectories, Transitions


@dataclass(frozen=True, eq=False)
class Unit:
    """Work that finds its inputs in tensors that stay in place, so that it can be repeated without Python.

    Attributes:
        function: Returns tensors, in tuples and dicts, or None.
        shape: Tells apart units of one name. Its first side is the rows that the networks get.
        env_steps, updates: How far each call moves the clock.
        is_traceable: It is all tensor operations. Otherwise it is called as plain Python.
        watched: Objects of the user's that it reads, other than the algorithm.
    """

    name: str
    function: Callable[[], object]
    shape: tuple[int, ...] = (1,)
    env_steps: int = 0
    updates: int = 0
    is_traceable: bool = True
    watched: tuple[object, ...] = ()


type Burst = list[Unit]  # updates that sample their own batches, and any env steps between them
type Work = Rollout | dict[str, Rollout] | Trajectories | Burst  # a team has a rollout for each group


class Cycle:
    """Many env steps and updates, played only as the algorithm iterates over it.

    Attributes:
        latest: The rollout or transitions learned from last, or None if the cycle held only warm-up steps.
            For a team, each group's.
    """

    def __init__(self, play: Callable[[Cycle], Iterator[Work]]) -> None:
        self._work = play(self)
        self.latest: Rollout | Transitions | dict[str, Rollout] | dict[str, Transitions] | None = None

    def __iter__(self) -> Iterator[Work]:
        return self._work
