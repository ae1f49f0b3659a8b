"""One run of a sweep, in a process of its own."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from lit_rl.algorithms import Algorithm
from lit_rl.callbacks.signals import SIGNALS
from lit_rl.errors import RunError, SetupError
from lit_rl.sweeps.allocations import Allocation
from lit_rl.tuning.allocator import keep_freed_memory


class Command(NamedTuple):
    """`train` takes the arguments and more callbacks, and returns the signal that stopped it, if any."""

    train: Callable[[list[str], list[Callback]], int | None]
    arguments: list[str]

    def plus(self, *arguments: str) -> Command:
        return Command(self.train, [*self.arguments, *arguments])


class ReportSteps(Callback):
    """Tells the sweep how far the run is."""

    def __init__(self) -> None:
        self.env_steps = multiprocessing.RawValue("q", 0)

    def on_train_batch_end(self, trainer: Trainer, algorithm: Algorithm, *_: object) -> None:
        self.env_steps.value = algorithm.clock.env_steps


class Rehearse(Callback):
    """Ends a run just before its first step, and tells the sweep how much memory it had asked for."""

    def __init__(self) -> None:
        self.needed_bytes = multiprocessing.RawValue("q", 0)

    def setup(self, trainer: Trainer, algorithm: Algorithm, stage: str) -> None:
        self.before = psutil.Process().memory_info()

    def on_train_batch_start(self, trainer: Trainer, algorithm: Algorithm, *_: object) -> None:
        process = psutil.Process()
        # An empty replay is reserved but not yet resident. Only Linux tells how much is reserved.
        reserved = getattr(process.memory_info(), "data", 0) - getattr(self.before, "data", 0)
        workers = sum(child.memory_full_info().uss for child in process.children(recursive=True))
        self.needed_bytes.value = self.before.rss + reserved + workers
        sys.exit(0)


class SeedProcess:
    """Leads its own process group, so that Ctrl-C reaches it only once, through the sweep."""

    def __init__(self, command: Command, allocation: Allocation, log: Path, callback: Callback) -> None:
        self.allocation, self.log = allocation, log
        log.parent.mkdir(parents=True, exist_ok=True)
        # Forked runs start at once and share torch's memory, but CUDA and macOS do not survive a fork.
        context: Any = multiprocessing.get_context(
            "spawn" if allocation.gpus or sys.platform != "linux" else "fork"
        )
        self.process = context.Process(target=_train, args=(command, allocation, log, callback, os.getpid()))
        # A finaliser could hang in the child. Freezing would hide the user's closures from the compiler.
        gc.collect()
        # Held back until the child has dropped the sweep's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, number: int) -> None:
        if self.process.is_alive():
            os.kill(self.process.pid, number)

    def end(self) -> int:
        """Kills whatever is left of the run, its env workers and ranks too, and returns its exit code."""
        self.process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        return self.process.exitcode

    def last_words(self) -> str:
        if self.process.exitcode < 0:
            return f"Killed by {signal.Signals(-self.process.exitcode).name}."
        lines = (
            self.log.read_text("utf-8", errors="replace").strip().splitlines() if self.log.exists() else []
        )
        return lines[-1] if lines else f"Exited with {self.process.exitcode}."


def _train(command: Command, allocation: Allocation, log: Path, callback: Callback, sweep_pid: int) -> None:
    os.setpgid(0, 0)
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    allocation.take()
    keep_freed_memory()
    sys.stdout = sys.stderr = log.open("a", buffering=1, encoding="utf-8")
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    sys.argv[1:] = ["fit", *command.arguments]  # what Lightning runs again for each further rank
    # A fork inherits the sweep's progress bar, and a lock on it that a killed run would never give back.
    tqdm.set_lock(threading.RLock())
    tqdm._instances.clear()
    threading.Thread(target=_stop_if_orphaned, args=(sweep_pid,), daemon=True).start()
    try:
        stopped_by = command.train(command.arguments, [callback])
    except (SetupError, RunError) as error:
        print(error)
        sys.exit(2 if isinstance(error, SetupError) else 1)
    sys.exit(128 + stopped_by if stopped_by else 0)


def _stop_if_orphaned(sweep_pid: int) -> None:
    while os.getppid() == sweep_pid:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
