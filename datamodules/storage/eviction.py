"""Rules for which episode a full replay forgets (Lv et al., 2022, for those that use latents)."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lit_rl.core import Count, between, positive, whole
from lit_rl.datamodules.storage.episode_buffer import StoredEpisode
from lit_rl.functional.clustering import cluster_levels, resample, warping_distances

Episodes = dict[int, StoredEpisode]
Embed = Callable[[Sequence[StoredEpisode]], list[Tensor]]


class Eviction:
    """Plans which episodes go.

    Attributes:
        uses_cpc: It needs the algorithm's CPC. Otherwise `embed` gives the raw observations.
    """

    uses_cpc = False

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        """Lists of keys of `episodes`, which come oldest first. One list goes each time room is needed."""
        raise NotImplementedError


class Fifo(Eviction):
    """Forgets the oldest episode."""

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        return [[next(iter(episodes))]]


class Reservoir(Eviction):
    """Keeps a uniform sample of all episodes so far: those with the lowest lots."""

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        return [[max(episodes, key=lambda number: episodes[number].lot)]]


class ByOpponent(Eviction):
    """Forgets the oldest episode of the most common opponent: what clustering would do with true labels."""

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        labels = [episode.variant for episode in episodes.values()]
        return oldest_of_the_largest(list(episodes), labels, [True] * (1 + len(labels) // 100))


class Clustering:
    """For a rule that groups episodes by their latents."""

    def cluster_by(self, uses_cpc: bool, cut: float, most_linked: Count) -> None:
        self.uses_cpc, self.cut = uses_cpc, positive("cut", cut)
        self.most_linked = whole("most_linked", most_linked, minimum=2)

    def levels(
        self, episodes: Sequence[StoredEpisode], embed: Embed, random: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """The labels of the clusters, and then those after each further link."""
        if episodes:
            linked = random.permutation(len(episodes))[: self.most_linked]
            yield from cluster_levels(resample(embed(episodes)), linked, self.cut)


class Cluster(Clustering, Eviction):
    """Clusters the episodes' latents, and forgets the oldest episode of the largest cluster.

    Args:
        uses_cpc: Cluster CPC's latents; otherwise, the raw observations.
        cut: The distance, as a multiple of the mean one, up to which episodes are linked into a cluster.
        share: ρ, the share of evictions that follow this rule. The others take the oldest episode of all.
        refresh: The share of the episodes that is evicted before they are clustered again.
        most_linked: The most episodes that are linked into clusters. Any others join the nearest one.
    """

    def __init__(
        self,
        uses_cpc: bool = True,
        cut: float = 1.0,
        share: float = 1.0,
        refresh: float = 0.2,
        most_linked: Count = 400,
    ) -> None:
        self.share, self.refresh = between("share", share, 0, 1), between("refresh", refresh, 0, 1)
        self.cluster_by(uses_cpc, cut, most_linked)

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        labels = next(self.levels(list(episodes.values()), embed, random))
        by_cluster = random.random(max(int(self.refresh * len(episodes)), 1)) < self.share
        return oldest_of_the_largest(list(episodes), labels.tolist(), by_cluster.tolist())


class Density(Eviction):
    """Forgets, all at once, the episodes that lie closest to their neighbours under dynamic time warping.

    Args:
        forget_percent: The share of the episodes, from 0 to 1, that count as neighbours and that go.
        uses_cpc: Compare CPC's latents; otherwise, the raw observations.
    """

    def __init__(self, forget_percent: float = 0.2, uses_cpc: bool = True) -> None:
        self.forget_percent = between("forget_percent", positive("forget_percent", forget_percent), 0, 1)
        self.uses_cpc = uses_cpc

    def victims(self, episodes: Episodes, embed: Embed, random: np.random.Generator) -> list[list[int]]:
        count = max(int(self.forget_percent * len(episodes)), 1)
        distances = warping_distances(embed(list(episodes.values())))
        spacing = distances.topk(count, largest=False).values.mean(dim=1)
        numbers = list(episodes)
        return [[numbers[position] for position in spacing.argsort(stable=True)[:count].tolist()]]


def oldest_of_the_largest(
    numbers: list[int], labels: Sequence[Hashable], by_label: list[bool]
) -> list[list[int]]:
    """One victim for each of `by_label`: the oldest with the most common label, or else the oldest of all."""
    queues: dict[Any, deque[int]] = defaultdict(deque)
    for number, label in zip(numbers, labels, strict=True):
        queues[label].append(number)
    victims = []
    for counts in by_label:
        waiting = (queue for queue in queues.values() if queue)
        victims.append([max(waiting, key=lambda queue: (counts * len(queue), -queue[0])).popleft()])
    return victims
