"""Actor scaling, and the costs of sampling and eviction: python -m systems.actors [PART ...]"""

import json
import subprocess
import sys
import tempfile
import time

import gymnasium
from harness.turns import HERE, describe_machine, lit_rl_contender, race
from lightning.pytorch import Callback

TURNS = 5
CAPACITY = 20_000  # that of the recipe


class Waiting(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


class TimeParts(Callback):
    """Prints the share of the time that one method of the datamodule takes, after the first cycles."""

    def __init__(self, method: str, against: str, skip_steps: int) -> None:
        self.method, self.against, self.skip_steps = method, against, skip_steps
        self.seconds = dict.fromkeys([method, "learn"], 0.0)
        self.started = None

    def on_train_batch_end(self, trainer, algorithm, *_) -> None:
        if self.started is None and algorithm.clock.env_steps >= self.skip_steps:
            self.started = time.perf_counter()
            self.wrap(algorithm, "learn")
            self.wrap(
                algorithm.data.replay.buffers[""]
                if self.method == "victims"
                else algorithm.data.samplers[""],
                self.method,
            )

    def wrap(self, owner, name: str) -> None:
        method = getattr(owner, name)

        def timed(*arguments):
            started = time.perf_counter()
            result = method(*arguments)
            self.seconds[name] += time.perf_counter() - started
            return result

        setattr(owner, name, timed)

    def on_train_end(self, trainer, algorithm) -> None:
        own = self.seconds[self.method]
        rest = (
            self.seconds["learn"] if self.against == "updates" else time.perf_counter() - self.started - own
        )
        print(f"  {own:.2f} s against {rest:.2f} s for {self.against}: {own / rest:.1%}")


def timed_fit(method: str, against: str, skip_steps: int, steps: int, *flags: str) -> None:
    callback = {
        "class_path": "systems.actors.TimeParts",
        "init_args": {"method": method, "against": against, "skip_steps": skip_steps},
    }
    with tempfile.TemporaryDirectory() as folder:
        fixed = [
            f"--run_dir={folder}",
            f"--total_steps={skip_steps + steps}",
            "--eval_episodes=0",
            "--compile=true",
        ]
        fixed += ["--trainer.enable_progress_bar=false", f"--trainer.callbacks={json.dumps([callback])}"]
        command = [sys.executable, "-m", "lit_rl", "fit", "--config=sac/soccer_small", *fixed, *flags]
        subprocess.run(command, cwd=HERE, check=True)


def scaling() -> None:
    print("An env that waits 5 ms a step, and one update for 20 steps")
    arguments = ["--config=sac/apex_cartpole", "--compile=false", "--data.wrappers=[systems.actors.Waiting]"]
    arguments += ["--data.updates_per_step=0.05", "--data.random_steps=100"]
    one, four = (
        lit_rl_contender(
            f"{count} actor(s)", [*arguments, f"--data.actors.count={count}"], 250 * count, TURNS
        )
        for count in (1, 4)
    )
    race([one, four], TURNS)
    print(f"  4 actors: {four.ratio_to(one):.2f}x 1 actor")


def sampling() -> None:
    print("Drawing 4,096 rows from 50,000, for 256x256 networks")
    sizes = ["--data.batch_size=4096", "--data.capacity=50000", "--data.random_steps=50000"]
    wide = [f"--model.{network}.hidden=[256, 256]" for network in ("actor", "critics")]
    quiet = ["--model.cpc=null", "--data.eviction=Fifo", "--data.updates_per_step=0.05", "--compile=false"]
    timed_fit("sample", "updates", 51_000, 2_000, *sizes, *wide, *quiet)


def eviction() -> None:
    for capacity in (CAPACITY, 10 * CAPACITY):
        print(f"Eviction from {capacity:,} transitions")
        flags = [f"--data.capacity={capacity}", f"--data.random_steps={capacity - 2000}"]
        timed_fit("victims", "the rest of the run", capacity, 60_000, *flags)


if __name__ == "__main__":
    print(describe_machine())
    for part in sys.argv[1:] or ["scaling", "sampling", "eviction"]:
        {"scaling": scaling, "sampling": sampling, "eviction": eviction}[part]()
