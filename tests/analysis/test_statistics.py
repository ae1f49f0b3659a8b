import numpy as np
import pytest

from lit_rl.analysis.compare.statistics import estimate, iqm, probability_of_improvement


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([7], 7), ([1, 2, 9], 4), ([100, 1, 4, 2], 3), ([0, 1, 2, 6, 50], 3), ([-9, 0, 1, 2, 3, 10, 20, 99], 4)],
)
def test_iqm_drops_a_quarter_from_each_end(scores, expected):
    assert iqm(np.array(scores, dtype=float)) == expected


def test_probability_of_improvement_counts_pairs_and_halves_ties():
    # Of the six pairs, 1 wins none, 3 beats 2 and ties 3, and 5 wins both.
    first, second = np.array([1.0, 3.0, 5.0]), np.array([2.0, 3.0])
    assert probability_of_improvement(first, second) == pytest.approx(3.5 / 6)
    assert probability_of_improvement(second, first) == pytest.approx(2.5 / 6)


def test_the_interval_is_that_of_the_exact_bootstrap_distribution():
    # A resample has k ~ Binomial(4, 1/4) eights. Its IQM is 0 for k ≤ 1, 4 for k = 2, and 8 in 5.1% of cases.
    assert estimate(iqm, np.array([0.0, 0.0, 0.0, 8.0])) == (0, 0, 8)
    # The mean of eight fair coins is 0 in 0.4% of cases, and at most 1/8 in 3.5%.
    assert estimate(np.mean, np.array([0.0, 1.0] * 4)) == (0.5, 1 / 8, 7 / 8)


def test_two_groups_are_resampled_separately():
    # The first wins with each of its 2s, so the statistic is again the mean of eight fair coins.
    assert estimate(probability_of_improvement, np.array([0.0, 2.0] * 4), np.ones(3)) == (0.5, 1 / 8, 7 / 8)


def test_an_interval_repeats_and_one_seed_has_none():
    scores = np.random.default_rng().normal(size=9)
    assert estimate(iqm, scores) == estimate(iqm, scores)
    assert estimate(iqm, np.array([3.0])) == (3, None, None)
