"""Statistics over seeds (Agarwal et al., 2021, "Deep RL at the Edge of the Statistical Precipice")."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 5_000


class Estimate(NamedTuple):
    """Numbers, or arrays of them. One seed gives no interval."""

    value: Any
    low: Any = None
    high: Any = None


def iqm(scores: np.ndarray, axis: int = -1) -> Any:
    """The mean once the lowest and highest quarters, rounded down, are dropped."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def probability_of_improvement(scores: np.ndarray, others: np.ndarray, axis: int = -1) -> Any:
    """The chance that a seed of `scores` beats one of `others`, with a tie as half."""
    scores, others = np.moveaxis(scores, axis, -1), np.moveaxis(others, axis, -1)
    return (np.sign(scores[..., :, None] - others[..., None, :]).mean(axis=(-2, -1)) + 1) / 2


def estimate(statistic: Callable[..., Any], *samples: np.ndarray, resamples: int = RESAMPLES) -> Estimate:
    """The statistic and its percentile bootstrap interval. Seeds lie along each sample's last axis."""
    value = statistic(*samples)
    if min(sample.shape[-1] for sample in samples) < 2:
        return Estimate(value)
    interval = stats.bootstrap(
        samples,
        statistic,
        n_resamples=resamples,
        batch=500,
        vectorized=True,
        axis=-1,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),  # the same runs give the same report
    ).confidence_interval
    return Estimate(value, interval.low, interval.high)
