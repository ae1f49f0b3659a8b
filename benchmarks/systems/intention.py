"""Four lifting robots at a divider, with and without intention maps: python -m systems.intention FOLDER

For each seed, both teams start from the same two robots, which have never been shown an intention.
Trains, or carries on with that, and then scores the teams and draws a plot.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from systems.robot_scores import report

SEEDS = (11, 12, 13)  # the recipes were tuned on others
TIME_LIMIT = 12_000
LABELS = {"ramp": "with intention maps", "blank": "without"}


def fit(recipe: str, intention: str, seed: int, run: Path, *flags: str) -> Path:
    settings = [f"--config={recipe}", f"--data.env_kwargs.intention={intention}", f"--seed_everything={seed}"]
    command = [sys.executable, "-m", "lit_rl", "fit", *settings, "--compile=true", f"--run_dir={run}", *flags]
    subprocess.run(command, check=True)
    return run


def draw(curves: dict[str, np.ndarray], runs: dict[str, list[str]], out: Path) -> None:
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    steps = np.linspace(0, TIME_LIMIT, len(curves["scripted"]))
    for intention, label in LABELS.items():
        cubes = np.array([curves[run] for run in runs[intention]])
        (line,) = axes.plot(steps, cubes.mean(axis=0), label=label)
        axes.fill_between(steps, cubes.min(axis=0), cubes.max(axis=0), color=line.get_color(), alpha=0.12)
    axes.plot(steps, curves["scripted"], ":", color="grey", label="scripted")
    axes.set(title="Four lifting robots at a divider", xlabel="simulation steps", ylabel="cubes gathered")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, runs = parser.parse_args().folder, {intention: [] for intention in LABELS}
    for seed in SEEDS:
        pair = fit("dqn/robots_lifting", "blank", seed, folder / f"pair_{seed}")
        for intention, own in runs.items():
            run = folder / intention / f"seed_{seed}"
            own.append(str(fit("dqn/robots_divider", intention, seed, run, f"--init_from={pair}")))
    draw(report(TIME_LIMIT, [*runs["ramp"], *runs["blank"]]), runs, folder / "intention.png")
