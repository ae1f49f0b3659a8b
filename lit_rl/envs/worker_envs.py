"""Envs shared out among worker processes."""

import atexit
import multiprocessing
import signal
import traceback
from collections.abc import Callable, Sequence
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import optree
import torch

from lit_rl.core import Envs, Step
from lit_rl.errors import RunError, SetupError


class WorkerEnvs:
    """`count` envs in `workers` processes, each of which builds its share with `make(share)`."""

    def __init__(self, make: Callable[[int], Envs], count: int, workers: int) -> None:
        self.count = count
        edges = np.linspace(0, count, min(workers, count) + 1).astype(int).tolist()
        self.shares = [slice(start, stop) for start, stop in pairwise(edges)]
        self.pipes: list[Connection] = []
        self.processes: list[Any] = []
        # Forked, so that workers know the envs that the user's script has registered.
        context = multiprocessing.get_context("fork")
        for share in self.shares:
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            process = context.Process(
                target=_serve, args=(make, share.stop - share.start, theirs, self.pipes)
            )
            process.start()
            theirs.close()
            self.processes.append(process)
        atexit.register(self.close)
        self.spec = self._answers()[0]

    def reset(self, seeds: list[int]) -> Any:
        return _join(self._call("reset", seeds))

    def step(self, action: np.ndarray) -> Step:
        steps = self._call("step", action)
        episodes = [
            episode._replace(env=share.start + episode.env)
            for share, step in zip(self.shares, steps, strict=True)
            for episode in step.episodes
        ]
        return _join([step._replace(episodes=[]) for step in steps])._replace(episodes=episodes)

    def snapshot(self) -> list[Any] | None:
        parts = self._call("snapshot")
        return None if None in parts else [env for part in parts for env in part]

    def restore(self, snapshot: list[Any]) -> Any:
        return _join(self._call("restore", snapshot))

    def close(self) -> None:
        atexit.unregister(self.close)
        for pipe in self.pipes:
            pipe.close()
        for process in self.processes:
            process.join(timeout=5)
            process.kill()

    def _call(self, method: str, *per_env: Sequence[Any] | np.ndarray) -> list[Any]:
        for worker, share in enumerate(self.shares):
            try:
                self.pipes[worker].send((method, [values[share] for values in per_env]))
            except OSError:
                raise self._died(worker) from None
        return self._answers()

    def _answers(self) -> list[Any]:
        answers = []
        for worker, pipe in enumerate(self.pipes):
            try:
                answer = pipe.recv()
            except (EOFError, OSError):
                raise self._died(worker) from None
            if isinstance(answer, Exception):
                self.close()
                raise answer
            answers.append(answer)
        return answers

    def _died(self, worker: int) -> RunError:
        self.close()
        return RunError(f"Env worker {worker} died with exit code {self.processes[worker].exitcode}.")


def _join(parts: list[Any]) -> Any:
    return optree.tree_map(lambda *leaves: np.concatenate(leaves), *parts)


def _serve(make: Callable[[int], Envs], count: int, pipe: Connection, parent_pipes: list[Connection]) -> None:
    # With these closed, the parent's death is the end of our pipe, so no worker outlives it.
    for parent_pipe in parent_pipes:
        parent_pipe.close()
    # A terminal or Slurm signals the whole process group, and the parent needs us until it has saved.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)  # the parent's thread pool does not survive a fork
    envs = None
    try:
        envs = make(count)
        pipe.send(envs.spec)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(envs, method)(*arguments))
    except (EOFError, BrokenPipeError, ConnectionResetError):
        pass
    except SetupError as error:
        pipe.send(error)
    except Exception:
        pipe.send(RunError(f"An env raised an error in its worker process:\n{traceback.format_exc()}"))
    finally:
        if envs is not None:
            envs.close()
