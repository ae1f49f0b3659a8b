"""Eviction that holds part of the replay for a sample of past episodes, so that no opponent is forgotten."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lit_rl.core import Count, below_one, between
from lit_rl.datamodules.storage.episode_buffer import StoredEpisode
from lit_rl.datamodules.storage.eviction import Clustering, Embed, Episodes, Eviction

NEIGHBOURS = 8  # on each side
RECENT_SHARE = 0.25


class Reserve(Eviction):
    """Forgets the oldest episode, but for a uniform sample of those from times when the agent played well.

    Args:
        share: The most of the replay's transitions that this sample takes up.
        refresh: The share of the episodes that is evicted before the sample is chosen again.
    """

    def __init__(self, share: float = 0.5, refresh: float = 0.1) -> None:
        self.share, self.refresh = below_one("share", share), between("refresh", refresh, 0, 1)

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        scores = np.array([each.score for each in episodes.values()], float)
        numbers = np.array(list(episodes))[from_good_times(scores)]
        candidates = [episodes[number] for number in numbers]
        length = np.array([len(each.indices) for each in candidates])
        place = np.array([each.lot for each in candidates])
        # Each level lines up the members of its groups by how far back they stood in their own.
        for labels in self.levels(candidates, embed, random):
            for label in np.unique(labels):
                members = np.flatnonzero(labels == label)
                members = members[place[members].argsort(stable=True)]
                place[members] = length[members].cumsum()
        kept = set(numbers[place <= self.share * sum(len(each.indices) for each in episodes.values())])
        return [[number] for number in episodes if number not in kept][
            : max(int(self.refresh * len(episodes)), 1)
        ]

    def levels(
        self, episodes: Sequence[StoredEpisode], embed: Embed, random: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """The labels of the groups that share the room, from the finest groups to one that holds all."""
        yield np.zeros(len(episodes), int)


class ClusteredReserve(Clustering, Reserve):
    """A reserve whose room is halved at each branch of the tree of clusters, so a rare opponent gets more.

    Args:
        uses_cpc: Cluster CPC's latents; otherwise, the raw observations.
        cut: The distance, as a multiple of the mean one, up to which episodes are linked into a cluster.
        most_linked: The most episodes that are linked into clusters. Any others join the nearest one.
    """

    def __init__(
        self,
        share: float = 0.5,
        refresh: float = 0.1,
        uses_cpc: bool = True,
        cut: float = 1.0,
        most_linked: Count = 400,
    ) -> None:
        super().__init__(share, refresh)
        self.cluster_by(uses_cpc, cut, most_linked)


def from_good_times(scores: np.ndarray) -> np.ndarray:
    """Whether the upper quartile of each episode's neighbours reaches the median of the recent episodes.

    Its own score has no say: keeping the lucky episodes would make every value too high.
    """
    padded = np.pad(scores, NEIGHBOURS, constant_values=np.nan)
    neighbours = np.delete(sliding_window_view(padded, 2 * NEIGHBOURS + 1), NEIGHBOURS, axis=1)
    rank = 3 * np.isfinite(neighbours).sum(axis=1) // 4
    upper_quartile = np.sort(neighbours, axis=1)[np.arange(len(scores)), rank]
    return upper_quartile >= np.median(scores[-max(int(RECENT_SHARE * len(scores)), 1) :])
