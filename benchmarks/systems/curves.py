"""Plots returns against env steps: python -m systems.curves OUT.png TITLE LABEL=FOLDER ...

A folder is a run or a sweep. A line is the mean of its seeds, and a band their range.
"""

import argparse
import csv
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

POINTS = 50


def curve(metrics: Path, column: str) -> np.ndarray:
    """The env steps and the values, as means over equal numbers of rows."""
    with metrics.open() as file:
        pairs = [(float(row["env_steps"]), float(row[column])) for row in csv.DictReader(file) if row[column]]
    return np.array([part.mean(axis=0) for part in np.array_split(pairs, min(POINTS, len(pairs)))]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("title")
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--column", default="train/episode_return")
    options = parser.parse_args()
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for label, _, folder in (text.partition("=") for text in options.folders):
        curves = [curve(path, options.column) for path in sorted(Path(folder).rglob("metrics.csv"))]
        steps = curves[0][0]
        values = np.array([np.interp(steps, *each) for each in curves])
        (line,) = axes.plot(steps / 1000, values.mean(axis=0), label=label)
        axes.fill_between(
            steps / 1000, values.min(axis=0), values.max(axis=0), color=line.get_color(), alpha=0.12
        )
    axes.set(title=options.title, xlabel="thousand env steps", ylabel=options.column)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(options.out, dpi=90)
