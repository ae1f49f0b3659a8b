"""The wall time and energy until HalfCheetah scores 3,000: python benchmarks/time_to_score.py [--plot FILE]

Each run has the machine to itself and an empty compile cache. It is timed from the start of its process, and
only the scoring is left out.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from statistics import fmean

import matplotlib.pyplot as plt
from turns import HERE, cold_environment, describe_machine

from lit_rl.callbacks.carbon import Meter

GOAL = 3_000
RECIPES = {"ppo/mujoco_fast": 16_384, "sac/mujoco_fast": 4_000}  # the env steps between scores
PEERS = {"Stable-Baselines3 SAC": "sac", "Stable-Baselines3 PPO": "ppo"}


@dataclass
class Run:
    seconds: list[float] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    env_steps: int = 0
    watt_hours: float = 0.0

    @property
    def seconds_to_goal(self) -> float:
        return self.seconds[-1] if self.returns[-1] >= GOAL else math.inf


def run_to_goal(command: list[str], patience: float = math.inf) -> Run:
    run, scoring, meter = Run(), 0.0, Meter()
    with tempfile.TemporaryDirectory() as folder:
        meter.start()
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *command],
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=cold_environment(folder),
        ) as process:
            for _, steps, score, seconds in (line.split() for line in process.stdout if "SCORE" in line):
                scoring += float(seconds)
                run.seconds.append(time.perf_counter() - started - scoring)
                run.returns.append(float(score))
                run.env_steps = int(steps)
                if run.returns[-1] >= GOAL or run.seconds[-1] > patience:
                    break
            meter.stop()
            process.kill()
    run.watt_hours = 1000 * meter.kwh * run.seconds[-1] / (run.seconds[-1] + scoring)
    return run


def race(seed: int) -> dict[str, Run]:
    runs = {}
    for recipe, every in RECIPES.items():
        score = json.dumps({"class_path": "contending.Score", "init_args": {"every": every}})
        flags = [f"--seed_everything={seed}", "--eval_episodes=0", "--trainer.enable_progress_bar=false"]
        runs[recipe] = run_to_goal(
            ["-m", "lit_rl", "fit", f"--config={recipe}", *flags, f"--trainer.callbacks+={score}"]
        )
    patience = math.inf  # a peer stops once the other has been sooner
    for name, algorithm in PEERS.items():
        runs[name] = run_to_goal([str(HERE / "tuned_peers.py"), algorithm, str(seed)], patience)
        patience = runs[name].seconds_to_goal
    for name, run in runs.items():
        print(
            f"seed {seed}, {name}: {run.returns[-1]:,.0f} after {run.env_steps:,} steps, "
            f"{run.seconds[-1]:.1f} s and {run.watt_hours:.3f} Wh",
            flush=True,
        )
    return runs


def plot(races: list[dict[str, Run]], path: str) -> None:
    figure, axes = plt.subplots(figsize=(7.5, 3.3), layout="constrained")
    for runs in races:
        for colour, (name, run) in enumerate(runs.items()):
            label = name if name in PEERS else f"lit_rl {name}"
            axes.plot(run.seconds, run.returns, color=f"C{colour}", label=label if runs is races[0] else None)
    axes.axhline(GOAL, color="grey", linestyle=":")
    axes.set(xlabel="seconds since the process started", ylabel="greedy return", xlim=0)
    axes.set_title(f"HalfCheetah, until it scores {GOAL:,} ({len(races)} seeds)")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--plot")
    options = parser.parse_args()
    print(describe_machine())
    races = [race(seed) for seed in options.seeds]
    sooner = [min((runs[name] for name in PEERS), key=lambda run: run.seconds_to_goal) for runs in races]
    for recipe in RECIPES:
        ours = [runs[recipe] for runs in races]
        lead = fmean(run.seconds_to_goal for run in sooner) / fmean(run.seconds_to_goal for run in ours)
        thrift = fmean(run.watt_hours for run in sooner) / fmean(run.watt_hours for run in ours)
        print(f"{recipe}: {lead:.1f}x sooner than each seed's sooner peer, on {thrift:.1f}x less energy")
    if options.plot:
        plot(races, options.plot)
