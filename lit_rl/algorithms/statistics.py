"""Reduces a cycle's episodes and updates to the numbers that are logged."""

from collections import Counter, defaultdict

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_rl.core import EpisodeTotals, Metrics
from lit_rl.engine.distribution.ranks import Ranks

type PackedMetrics = dict[tuple[str, ...], Tensor]


class EpisodeStatistics(Metric):
    """The mean raw return and length of whole episodes, over all ranks; empty if none has ended."""

    full_state_update = False
    totals: Tensor

    def __init__(self, ranks: Ranks) -> None:
        super().__init__(sync_on_compute=False)  # `ranks` is much quicker than the stock gather
        self.ranks = ranks
        self.add_state("totals", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, totals: EpisodeTotals) -> None:
        self.totals += torch.tensor(totals, dtype=torch.float64)

    def compute(self) -> dict[str, float]:
        count, score, length = self.ranks.total(self.totals.tolist())
        return {"episode_return": score / count, "episode_length": length / count} if count else {}


def packed(metrics: Metrics, prefix: str = "") -> PackedMetrics:
    """As one vector, under the tuple of its names: a graph's every output costs as much as a small layer."""
    values = [(value.double().mean() if value.ndim else value).detach() for value in metrics.values()]
    return {tuple([prefix + name for name in metrics]): torch.stack(values)} if values else {}


def unpacked(metrics: PackedMetrics, prefix: str) -> Metrics:
    return {
        name.removeprefix(prefix): value
        for names, vector in metrics.items()
        for name, value in zip(names, vector, strict=True)
    }


def mean_metrics(updates: list[PackedMetrics], ranks: Ranks | None = None) -> dict[str, float]:
    """Each metric's mean over the updates that reported it and over ranks, with one read from the device."""
    by_names = defaultdict(list)
    for metrics in updates:
        for names, vector in metrics.items():
            by_names[names].append(vector)
    if not by_names:
        return {}
    sums = torch.cat([torch.stack(vectors).double().sum(dim=0) for vectors in by_names.values()])
    read = iter((ranks.average([sums])[0] if ranks else sums).tolist())
    totals: defaultdict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    for names, vectors in by_names.items():
        for name in names:
            totals[name] += next(read)
            counts[name] += len(vectors)
    return {name: total / counts[name] for name, total in totals.items()}
