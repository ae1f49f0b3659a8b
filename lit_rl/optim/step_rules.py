"""How far to go along a natural-gradient direction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from lit_rl.core import below_one, positive, whole
from lit_rl.core.descriptions import RemembersArguments
from lit_rl.functional.line_search import Outcome, Trial, backtracking_line_search


class StepRule(RemembersArguments, ABC):
    """Chooses a step's size, given the one that the curvature expects to move by `max_kl`."""

    needs_trials = True  # the size depends on what `attempt` measures

    @abstractmethod
    def choose(
        self, attempt: Callable[[float], Trial], kl_sized: float, slope: float, max_kl: float
    ) -> Outcome:
        """Measure one or more sizes with `attempt`. `slope` is the loss's fall per unit of size."""


class CappedStep(StepRule):
    """Takes the KL-sized step or the cap, whichever is smaller, unless the result is not finite.

    Args:
        cap: The largest multiple of the direction to step by. It acts as a learning rate.
    """

    needs_trials = False

    def __init__(self, cap: float = 0.1) -> None:
        self.cap = positive("cap", cap)

    def choose(
        self, attempt: Callable[[float], Trial], kl_sized: float, slope: float, max_kl: float
    ) -> Outcome:
        size = min(kl_sized, self.cap)
        trial = attempt(size)
        return Outcome(size, trial) if trial.finite else Outcome(backtracks=1)


class LineSearch(StepRule):
    """Shrinks the KL-sized step until the loss falls enough, and takes no step if it never does.

    Args:
        check_kl: Also require that the measured KL divergence is at most `max_kl`, as TRPO does.
        tries: How many sizes to try.
        shrink: The ratio of one size to the one before.
        sufficient_decrease: The share of the loss's first-order fall that a step must exceed.
    """

    def __init__(
        self, check_kl: bool = False, tries: int = 10, shrink: float = 0.5, sufficient_decrease: float = 0.1
    ) -> None:
        self.check_kl = check_kl
        self.tries = whole("tries", tries)
        self.shrink = below_one("shrink", positive("shrink", shrink))
        self.sufficient_decrease = below_one("sufficient_decrease", sufficient_decrease)

    def choose(
        self, attempt: Callable[[float], Trial], kl_sized: float, slope: float, max_kl: float
    ) -> Outcome:
        return backtracking_line_search(
            attempt,
            kl_sized,
            slope,
            tries=self.tries,
            shrink=self.shrink,
            sufficient_decrease=self.sufficient_decrease,
            max_kl=max_kl if self.check_kl else math.inf,
        )
