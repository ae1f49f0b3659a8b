"""What each eviction rule keeps of a vanished opponent: python -m systems.forgetting FOLDER [fit's flags]

Trains with each rule and seed, or carries on with that, then prints a table and draws a plot.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import yaml

RECIPE = ["--config=sac/soccer_small", "--compile=true"]
WITHOUT_CPC = "--model.cpc=null"  # CPC changes nothing else, so a rule that does not use it need not train it
ARMS = {
    "clustered reserve": [],
    "reserve": ["--data.eviction=Reserve", WITHOUT_CPC],
    "fifo": ["--data.eviction=Fifo", WITHOUT_CPC],
    "cluster": ["--data.eviction=Cluster"],
    "true labels": ["--data.eviction=ByOpponent", WITHOUT_CPC],
    "reservoir": ["--data.eviction=Reservoir", WITHOUT_CPC],
    "raw clustered reserve": ["--data.eviction.uses_cpc=false", WITHOUT_CPC],
    "density": ["--data.eviction=Density"],
}
RARE = "--data.opponents.before.weights=[9, 1]"
FIRST_SEED = 41  # the recipe was tuned on others
FINAL_SHARE = 0.15  # of the run, over which the table averages


def column(runs: list[Path], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The env steps at which every run has logged it, and its `[run, step]` values."""
    logged = []
    for run in runs:
        with (run / "metrics.csv").open() as file:
            logged.append(
                {int(row["env_steps"]): float(row[name]) for row in csv.DictReader(file) if row.get(name)}
            )
    steps = sorted(set.intersection(*map(set, logged)))
    return np.array(steps), np.array([[own[step] for step in steps] for own in logged])


def report(arms: dict[str, list[Path]], out: Path) -> None:
    config = yaml.safe_load((next(iter(arms.values()))[0] / "config.yaml").read_text())
    switch = config["data"]["init_args"]["opponents"]["init_args"]
    present = switch["after"]["init_args"]["opponent"]
    (absent,) = set(switch["before"]["init_args"]["opponents"]) - {present}
    titles = {
        f"eval/episode_return/{absent}": f"return against {absent}, which vanishes",
        f"eval/episode_return/{present}": f"return against {present}, which stays",
        f"replay/share/{absent}": f"{absent}'s share of the replay's episodes",
    }
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    print(
        f"{'; '.join(titles.values())}: at the end, by seed, and over the last {FINAL_SHARE:.0%} of the run"
    )
    for arm, runs in arms.items():
        finals = []
        for panel, (name, title) in zip(panels, titles.items(), strict=True):
            steps, values = column(runs, name)
            (line,) = panel.plot(steps / 1000, values.mean(axis=0), label=arm)
            panel.fill_between(
                steps / 1000, values.min(axis=0), values.max(axis=0), color=line.get_color(), alpha=0.12
            )
            panel.set(title=title, xlabel="thousand env steps")
            late = values[:, steps > (1 - FINAL_SHARE) * steps[-1]].mean()
            finals.append(f"{values[:, -1].mean():5.2f} {values[:, -1].round(2)} {late:5.2f}")
        print(f"{arm:22}", *finals, sep=" | ")
    for panel in panels:
        panel.axvline(float(switch["at"]) / 1000, color="grey", linestyle=":")
    panels[0].legend()
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rare", action="store_true", help="The vanishing opponent plays one game in ten.")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS)[:4])
    options, flags = parser.parse_known_args()
    runs = {}
    for arm in options.arms:
        folder = options.folder / arm.replace(" ", "_")
        sweep = ["sweep", *RECIPE, f"--seeds={options.seeds}", f"--run_dir={folder}"]
        sweep += [f"--seed_everything={FIRST_SEED}", *[RARE] * options.rare]
        subprocess.run([sys.executable, "-m", "lit_rl", *sweep, *ARMS[arm], *flags], check=True)
        runs[arm] = sorted(path.parent for path in folder.glob("*/summary.json"))
    report(runs, options.folder / "forgetting.png")
