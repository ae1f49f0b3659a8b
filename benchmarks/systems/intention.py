"""Four lifting robots at a divider, with and without intention maps: python -m systems.intention FOLDER

For each seed, both teams start from the same two robots, which have never been shown an intention.
Trains, or carries on with that, and then scores the teams.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from systems.robot_scores import report

SEEDS = (11, 12, 13)  # the recipes were tuned on others
TIME_LIMIT = 12_000


def fit(recipe: str, intention: str, seed: int, run: Path, *flags: str) -> Path:
    settings = [f"--config={recipe}", f"--data.env_kwargs.intention={intention}", f"--seed_everything={seed}"]
    command = [sys.executable, "-m", "lit_rl", "fit", *settings, "--compile=true", f"--run_dir={run}", *flags]
    subprocess.run(command, check=True)
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, runs = parser.parse_args().folder, []
    for seed in SEEDS:
        pair = fit("dqn/robots_lifting", "blank", seed, folder / f"pair_{seed}")
        for intention in ("ramp", "blank"):
            run = folder / intention / f"seed_{seed}"
            runs.append(fit("dqn/robots_divider", intention, seed, run, f"--init_from={pair}"))
    report(TIME_LIMIT, sorted(map(str, runs)))
