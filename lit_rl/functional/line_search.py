"""Shorten a step until it is good enough."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Trial(NamedTuple):
    """What a step of some size did: how far the loss fell, and how far the distribution moved."""

    improvement: float
    kl: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.improvement) and math.isfinite(self.kl)


class Outcome(NamedTuple):
    """The chosen size, its trial, and how many sizes were rejected. A size of zero means no step."""

    step_size: float = 0.0
    trial: Trial = Trial(0.0, 0.0)
    backtracks: int = 0

    @property
    def accepted(self) -> bool:
        return self.step_size > 0


def backtracking_line_search(
    attempt: Callable[[float], Trial],
    step_size: float,
    slope: float,
    *,
    tries: int,
    shrink: float,
    sufficient_decrease: float,
    max_kl: float = math.inf,
) -> Outcome:
    """Take the first of `step_size * shrink**k` that meets Armijo's condition and the KL limit.

    Args:
        attempt: Measures a step of the given size.
        step_size: The first size to try.
        slope: The fall of the loss per unit of size, to first order.
        tries: How many sizes to try.
        shrink: The ratio of one size to the one before.
        sufficient_decrease: The share of the first-order fall that a step must exceed.
        max_kl: The largest KL divergence that a step may cause.
    """
    for backtracks in range(tries):
        size = step_size * shrink**backtracks
        trial = attempt(size)
        required = max(sufficient_decrease * size * slope, 0.0)
        if trial.finite and trial.improvement > required and trial.kl <= max_kl:
            return Outcome(size, trial, backtracks)
    return Outcome(backtracks=tries)
