"""Runs several training processes in turns, so that a drift in the machine's speed touches all alike.

A contender trains for one turn, prints a `TURN` line, and waits for a line on its standard input.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parents[1]
WARM_UP_TURNS = 2  # in which replays fill and graphs compile


def end_turn(compile_seconds: float = 0.0) -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    print("TURN", compile_seconds, flush=True)
    sys.stdin.readline()


def cold_environment(scratch: Path | str) -> dict[str, str]:
    """Variables under which the benchmarks' modules import, and all of the compile cache is in `scratch`.

    `BENCHMARK_CACHE` names a cache to use instead, which spoils only the compile times. Inductor's own
    variable cannot say that, as importing torch sets it.
    """
    paths = filter(
        None,
        [str(HERE), str(HERE.parent / "tests"), str(HERE.parent / "examples"), os.environ.get("PYTHONPATH")],
    )
    cache = {"TMPDIR": str(scratch), "TORCHINDUCTOR_CACHE_DIR": str(Path(scratch, "graphs"))}
    if kept := os.environ.get("BENCHMARK_CACHE"):
        cache = {"TORCHINDUCTOR_CACHE_DIR": kept}
    return os.environ | cache | {"PYTHONPATH": os.pathsep.join(paths)}


@dataclass
class Contender:
    name: str
    command: list[str]
    turn_steps: int
    cores: set[int] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    speeds: list[float] = field(default_factory=list)
    seconds: float = 0.0
    compile_seconds: float = 0.0
    peak_bytes: int = 0

    def start(self, folder: Path) -> None:
        folder.mkdir()
        self.log = folder / "stderr.txt"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *self.command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=folder,
                env=cold_environment(folder.parent)
                | self.variables,  # later ones find the first one's graphs
            )
        if self.cores:
            os.sched_setaffinity(self.process.pid, self.cores)  # long before it has started any thread
        self.wait_for_turn()

    def take_turn(self) -> None:
        print(file=self.process.stdin, flush=True)
        self.speeds.append(self.turn_steps / self.wait_for_turn())

    def wait_for_turn(self) -> float:
        started = time.perf_counter()
        line = next((line for line in self.process.stdout if line.startswith("TURN")), None)
        if line is None:
            sys.exit(f"{self.name} failed:\n{self.log.read_text()[-3000:]}")
        self.compile_seconds = float(line.split()[1])
        self.seconds += (elapsed := time.perf_counter() - started)
        return elapsed

    def finish(self) -> None:
        # Unlike `ru_maxrss`, this does not start at the size of the parent.
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.peak_bytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        started = time.perf_counter()
        self.process.stdin.close()
        self.process.wait()
        self.seconds += time.perf_counter() - started

    def abandon(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()
            self.process.wait()

    @property
    def steady(self) -> list[float]:
        return self.speeds[WARM_UP_TURNS - 1 :]

    def ratio_to(self, other: Contender) -> float:
        return statistics.median(
            ours / theirs for ours, theirs in zip(self.steady, other.steady, strict=True)
        )


class OnEachCore(Contender):
    """Copies of a contender that train at the same time, each on one core, as the seeds of a sweep do."""

    def __init__(self, one: Contender) -> None:
        cores = sorted(os.sched_getaffinity(0))
        super().__init__(one.name, one.command, one.turn_steps * len(cores))
        self.copies = [
            Contender(one.name, one.command, one.turn_steps, {core}, one.variables) for core in cores
        ]

    def start(self, folder: Path) -> None:
        for number, copy in enumerate(self.copies):
            copy.start(folder.with_name(f"{folder.name}-{number}"))

    def take_turn(self) -> None:
        for copy in self.copies:
            print(file=copy.process.stdin, flush=True)
        self.speeds.append(self.turn_steps / sum(copy.wait_for_turn() for copy in self.copies))

    def finish(self) -> None:
        for copy in self.copies:
            copy.finish()
        self.compile_seconds, self.seconds = (
            self.copies[0].compile_seconds,
            sum(copy.seconds for copy in self.copies),
        )
        self.peak_bytes = sum(copy.peak_bytes for copy in self.copies)


def taking_turns(turn_steps: int) -> str:
    """The flag that makes `lit-rl fit` take turns."""
    callback = {"class_path": "harness.contending.TakeTurns", "init_args": {"turn_steps": turn_steps}}
    return f"--trainer.callbacks+={json.dumps(callback)}"


def lit_rl_contender(name: str, arguments: list[str], turn_steps: int, turns: int, **more) -> Contender:
    """The real command, with its default loggers and callbacks; evaluation is no part of steady speed."""
    fixed = [f"--total_steps={turn_steps * (WARM_UP_TURNS + turns)}", "--eval_episodes=0"]
    command = ["-m", "lit_rl", "fit", *arguments, *fixed, taking_turns(turn_steps)]
    return Contender(name, command, turn_steps, **more)


def race(contenders: list[Contender], turns: int) -> None:
    """They warm up one at a time too: OpenMP's spinning threads would all but stop each other."""
    with tempfile.TemporaryDirectory() as scratch:
        for number, contender in enumerate(contenders):
            contender.start(Path(scratch, str(number)))
            for _ in range(WARM_UP_TURNS - 1):
                contender.take_turn()
        for _ in range(turns):
            for contender in contenders:
                contender.take_turn()
        for contender in contenders:
            contender.finish()
    print(f"  {'':24}{'steps/s':>9}{'peak MB':>9}{'compile s':>11}{'process s':>11}")
    for each in contenders:
        speed, megabytes = statistics.median(each.steady), each.peak_bytes / 1e6
        print(f"  {each.name:24}{speed:9.0f}{megabytes:9.0f}{each.compile_seconds:11.1f}{each.seconds:11.1f}")


def describe_machine() -> str:
    import torch

    from lit_rl.callbacks.summary import LIBRARIES, versions

    cpu = getattr(torch.cpu, "get_capabilities", dict)().get("cpu_name", "CPU")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    found = versions(
        (*LIBRARIES, "stable-baselines3", "sb3-contrib", "sbx-rl", "jax", "torchrl", "rejax", "rsl-rl-lib")
    )
    listed = ", ".join(f"{name} {version}" for name, version in found.items())
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}, {gpu}; {listed}"
