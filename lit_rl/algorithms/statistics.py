"""Reduces a cycle's episodes and updates to the numbers that are logged."""

from collections import defaultdict

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_rl.core import Episode, Metrics
from lit_rl.engine.ranks import Ranks


class EpisodeStatistics(Metric):
    """The mean raw return and length of whole episodes, over all ranks; empty if none has ended."""

    full_state_update = False
    totals: Tensor

    def __init__(self, ranks: Ranks) -> None:
        super().__init__(sync_on_compute=False)  # `ranks` is much quicker than the stock gather
        self.ranks = ranks
        self.add_state("totals", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, episodes: list[Episode]) -> None:
        rows = torch.tensor([(1, episode.score, episode.length) for episode in episodes], dtype=torch.float64)
        self.totals += rows.reshape(-1, 3).sum(dim=0)

    def compute(self) -> dict[str, float]:
        count, score, length = self.ranks.total(self.totals.tolist())
        return {"episode_return": score / count, "episode_length": length / count} if count else {}


def mean_metrics(updates: list[Metrics], ranks: Ranks | None = None) -> dict[str, float]:
    """Each metric's mean over the updates that reported it and over ranks, with one read from the device."""
    by_name = defaultdict(list)
    for metrics in updates:
        for name, value in metrics.items():
            by_name[name].append(value)
    if not by_name:
        return {}
    means = torch.stack([torch.stack(values).detach().double().mean() for values in by_name.values()])
    return dict(zip(by_name, (ranks.average([means])[0] if ranks else means).tolist(), strict=True))
