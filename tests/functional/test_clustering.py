import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.functional.clustering import (
    adjusted_rand_index,
    cluster_labels,
    cluster_levels,
    mean_distances,
    resample,
    warping_distances,
)


def line(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_sequences_are_stretched_to_the_mean_length():
    stretched = resample([line(0, 10), line(0, 1, 2, 3, 4, 5), line(7)])
    assert stretched[..., 0].T.tolist() == [[0, 5, 10], [0, 2.5, 5], [7, 7, 7]]


def test_distances_are_euclidean_at_each_step_and_then_averaged():
    steps = torch.tensor([[[0.0, 0], [3, 4]], [[1, 1], [1, 2]]])
    assert mean_distances(steps, steps).tolist() == [[0, 3], [3, 0]]


def test_levels_join_the_nearest_clusters_first_and_carry_the_unlinked_along():
    places = resample([line(place) for place in (0, 1, 10, 11, 100, 9, 99)])
    levels = list(cluster_levels(places, linked=np.arange(5), cut=0.1))
    groups = [sorted(np.flatnonzero(labels == each).tolist() for each in set(labels)) for labels in levels]
    assert groups == [[[0, 1], [2, 3, 5], [4, 6]], [[0, 1, 2, 3, 5], [4, 6]], [list(range(7))]]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(0, 99))
def test_warping_equals_the_textbook_recursion(lengths, seed):
    random = np.random.default_rng(seed)
    sequences = [random.normal(size=(length, 3)) for length in lengths]

    def warp(first, second):
        total = np.full((len(first) + 1, len(second) + 1), np.inf)
        total[0, 0] = 0
        for i, j in itertools.product(range(len(first)), range(len(second))):
            best = min(total[i, j], total[i, j + 1], total[i + 1, j])
            total[i + 1, j + 1] = np.linalg.norm(first[i] - second[j]) + best
        return total[-1, -1]

    expected = [[warp(first, second) for second in sequences] for first in sequences]
    np.testing.assert_allclose(
        warping_distances([torch.tensor(each) for each in sequences]), expected, atol=1e-7
    )


@pytest.mark.parametrize("linked", [range(7), [6, 0, 3, 1]])
def test_clusters_are_cut_at_the_mean_distance_and_unlinked_sequences_join_the_nearest(linked):
    points = line(0, 1, 2, 30, 31, 70, 71)[None]
    labels = cluster_labels(points, np.array(linked))
    assert len(set(labels[:3])) == len(set(labels[3:5])) == len(set(labels[5:])) == 1
    assert labels[0] != labels[-1] != labels[3]


def test_a_lower_cut_gives_more_clusters():
    points = line(0, 1, 10, 11, 100, 101)[None]  # their mean distance is 45
    assert [len(set(cluster_labels(points, np.arange(6), cut))) for cut in (1, 0.1, 0.01)] == [2, 3, 6]


def test_the_adjusted_rand_index_of_worked_cases():
    assert adjusted_rand_index([0, 0, 1, 1], ["b", "b", "a", "a"]) == 1
    assert adjusted_rand_index([0, 0, 0, 0], [0, 0, 1, 1]) == 0
    assert adjusted_rand_index([0, 0, 1, 1], [0, 1, 0, 1]) == pytest.approx(-0.5)
    assert adjusted_rand_index([0, 0, 1, 2], [0, 0, 1, 1]) == pytest.approx((1 - 1 / 3) / (1.5 - 1 / 3))
