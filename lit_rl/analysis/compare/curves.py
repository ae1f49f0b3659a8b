"""The learning curve of a group of seeds."""

import numpy as np

from lit_rl.analysis.compare.runs import Run
from lit_rl.analysis.compare.statistics import Estimate, estimate, iqm

POINTS = 60
RESAMPLES = 400  # enough for a band that is only looked at


def mean_curve(runs: list[Run], column: str, against: str) -> tuple[np.ndarray, Estimate] | None:
    """The IQM over seeds, and its interval, on one grid. A run that has finished keeps its last value."""
    curves = {run: _thinned(x, y) for run in runs for x, y in [run.curve(column, against)] if len(x)}
    if not curves:
        return None
    start = max(x[0] for x, _ in curves.values())
    ends = [x[-1] for x, _ in curves.values()]
    end = max(start, max(ends) if all(run.finished for run in curves) else min(ends))
    grid = np.unique(np.concatenate([x for x, _ in curves.values()]).clip(start, end))
    if len(grid) > POINTS:
        grid = np.linspace(start, end, POINTS)
    values = np.stack([np.interp(grid, x, y) for x, y in curves.values()], axis=-1)
    return grid, estimate(iqm, values, resamples=RESAMPLES)


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means of neighbouring rows, so that every row counts and noise is not mistaken for shape."""
    bins = np.arange(len(x)) * min(POINTS, len(x)) // len(x)
    return np.bincount(bins, x) / np.bincount(bins), np.bincount(bins, y) / np.bincount(bins)
