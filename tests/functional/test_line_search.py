import math
from functools import partial

import pytest

from lit_rl.functional.line_search import Outcome, Trial, backtracking_line_search

search = partial(backtracking_line_search, slope=2.0, tries=10, shrink=0.5, sufficient_decrease=0.1)


def parabola(size: float) -> Trial:
    """A step on the loss (1 - x)^2 from zero."""
    return Trial(improvement=1 - (1 - size) ** 2, kl=size**2)


def test_a_good_first_step_is_taken_whole() -> None:
    assert search(parabola, 1.0) == Outcome(1.0, Trial(1.0, 1.0), backtracks=0)


def test_a_fall_below_the_share_of_the_expected_one_is_not_enough() -> None:
    # At 1.9 the loss falls by 0.19, and 0.38 is required.
    outcome = search(parabola, 1.9)
    assert (outcome.step_size, outcome.backtracks, outcome.accepted) == (0.95, 1, True)


def test_the_kl_limit_shortens_a_step_that_the_loss_allows() -> None:
    assert search(parabola, 1.0, max_kl=0.1) == Outcome(0.25, Trial(0.4375, 0.0625), backtracks=2)


@pytest.mark.parametrize(
    "trial", [Trial(0.0, 0.0), Trial(math.nan, 0.0), Trial(math.inf, 0.0), Trial(9.0, math.inf)]
)
def test_no_acceptable_size_means_no_step(trial: Trial) -> None:
    outcome = search(lambda _: trial, 1.0)
    assert (outcome.step_size, outcome.backtracks, outcome.accepted) == (0.0, 10, False)
