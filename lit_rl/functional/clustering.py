"""Distances between sequences of vectors, and clusters of them. A sequence is `[time, feature]`."""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

CACHED_ROWS = 512  # so many rows of distances stay in the processor's cache


def resample(sequences: list[Tensor]) -> Tensor:
    """`[time, sequence, feature]`, each stretched linearly to the mean length."""
    flat = torch.cat(sequences)
    length = torch.tensor([len(sequence) for sequence in sequences], device=flat.device)
    along = torch.linspace(0, 1, round(len(flat) / len(sequences)), dtype=flat.dtype, device=flat.device)
    time, first = along[:, None] * (length - 1), length.cumsum(0) - length
    return flat[first + time.floor().long()].lerp(flat[first + time.ceil().long()], time.frac()[..., None])


def mean_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """The Euclidean distance of every pair, averaged over time; both are `[time, sequence, feature]`."""
    centre = columns.mean(dim=1, keepdim=True)  # `cdist` subtracts large squares, which loses small distances
    rows, columns = rows - centre, columns - centre
    total = rows.new_zeros(rows.shape[1], columns.shape[1])
    for block, block_total in zip(rows.split(CACHED_ROWS, dim=1), total.split(CACHED_ROWS), strict=True):
        for row_step, column_step in zip(block, columns, strict=True):
            block_total += torch.cdist(row_step, column_step)
    return total / len(rows)


def cluster_labels(sequences: Tensor, linked: np.ndarray, cut: float = 1.0) -> np.ndarray:
    return next(cluster_levels(sequences, linked, cut))


def cluster_levels(sequences: Tensor, linked: np.ndarray, cut: float = 1.0) -> Iterator[np.ndarray]:
    """Links some of `[time, sequence, feature]` by average distance, up to `cut` times their mean distance.

    Each other sequence joins the cluster whose members are on average nearest to it. Those labels come
    first, and then the labels after each further link, until one cluster is left.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(linked) < 2:
        yield np.zeros(sequences.shape[1], int)
        return
    to_linked = mean_distances(sequences, sequences[:, linked]).double().numpy(force=True)
    among = to_linked[linked]
    tree, lowest = linkage(squareform(among, checks=False), "average"), cut * among.mean()
    finest = fcluster(tree, lowest, "distance") - 1
    membership = np.eye(finest.max() + 1)[finest]
    labels = (to_linked @ (membership / membership.sum(axis=0))).argmin(axis=1)
    labels[linked] = finest
    yield labels
    for height in tree[tree[:, 2] > lowest, 2]:
        yield (fcluster(tree, height, "distance") - 1)[membership.argmax(axis=0)][labels]


def warping_distances(sequences: list[Tensor]) -> Tensor:
    """Dynamic time warping with Euclidean cost, not normalised, between every pair."""
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    order = lengths.argsort(stable=True)
    padded = pad_sequence([sequences[position].cpu().double() for position in order], batch_first=True)
    distances = torch.zeros(len(order), len(order), dtype=torch.float64)
    for rank, (position, length) in enumerate(zip(order.tolist(), lengths[order].tolist(), strict=True)):
        shorter = order[:rank]
        totals = _warp(padded[rank, :length], padded[:rank, :length])
        distances[position, shorter] = totals[torch.arange(rank), lengths[shorter] - 1]
    return distances + distances.T


def _warp(sequence: Tensor, others: Tensor) -> Tensor:
    """The cost of the best alignment of `sequence` with each beginning of `[other, time, feature]`."""
    costs = torch.cdist(sequence, others.flatten(0, 1)).unflatten(1, others.shape[:2])
    totals = costs[0].cumsum(dim=1)
    for cost in costs[1:]:
        from_above = torch.cat([totals[:, :1], torch.minimum(totals[:, 1:], totals[:, :-1])], dim=1)
        # Steps along the row add up its costs, so the best place to enter it is a running minimum.
        along = cost.cumsum(dim=1)
        totals = along + (from_above + cost - along).cummin(dim=1).values
    return totals


def adjusted_rand_index(first: Sequence[Hashable], second: Sequence[Hashable]) -> float:
    """How far two labellings agree on which pairs belong together: 1 if fully, 0 by chance (Hubert, 1985)."""
    from scipy.stats.contingency import crosstab

    def pairs(counts: np.ndarray) -> float:
        return float((counts * (counts - 1) / 2).sum())

    table = crosstab(first, second).count
    in_first, in_second = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    by_chance = in_first * in_second / max(math.comb(len(first), 2), 1)
    at_most = (in_first + in_second) / 2
    return 1.0 if at_most == by_chance else (pairs(table) - by_chance) / (at_most - by_chance)
