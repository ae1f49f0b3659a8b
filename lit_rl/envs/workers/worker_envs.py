"""Envs shared out among worker processes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from lit_rl.core import Envs, HostEnvs
from lit_rl.envs.workers.processes import InlineWorker, Worker, close_all


class JoinedEnvs(HostEnvs[Any, Any, Any, Any]):
    """The envs of several workers, as one batch.

    Args:
        edges: The number of each worker's first env, and then the count of all.
        path: Leads from the object that a worker serves to its envs.
    """

    def __init__(self, workers: Sequence[Worker | InlineWorker], edges: list[int], path: str = "") -> None:
        self.workers, self.path, self.count, self.action_edges = workers, path, edges[-1], edges
        self.shares = [slice(start, stop) for start, stop in pairwise(edges)]
        self.spec = self._call("spec")[0]
        self.obs_spaces = self._call("obs_spaces")[0]

    def check(self) -> None:
        self._call("check")

    def reset(self, seeds: list[int], env_steps: int = 0) -> Any:
        self._seed_workers(seeds)
        return self._waiting(self._call("reset", seeds, env_steps))

    def send(self, action: Any) -> None:
        for worker, (start, stop) in zip(self.workers, pairwise(self.action_edges), strict=True):
            worker.send(f"{self.path}step", action[start:stop])

    def receive(self) -> Any:
        steps = self._answers()
        self._count_turns([step.obs for step in steps])
        return _join(steps)

    def snapshot(self) -> list[Any] | None:
        parts = self._call("snapshot")
        return None if None in parts else _join(parts)

    def restore(self, snapshot: list[Any]) -> Any:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.seed(snapshot[share.start]["seed"] + snapshot[share.start]["number"])
        return self._waiting(self._call("restore", snapshot))

    def lend(self) -> None:
        self._call("lend")

    def meet(self, opponents: Any) -> None:
        self._call("meet", None, opponents)

    def take_back(self, seeds: list[int]) -> Any:
        """Of the objects that the workers serve: an actor keeps the new observations itself."""
        self._seed_workers(seeds)
        return self._waiting(self._ask("take_back", seeds))

    def close(self) -> None:
        close_all(self.workers)

    def _seed_workers(self, seeds: list[int]) -> None:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.seed(seeds[share.start])

    def _call(self, method: str, per_env: Sequence[Any] | None = None, *common: Any) -> list[Any]:
        return self._ask(self.path + method, per_env, *common)

    def _ask(self, method: str, per_env: Sequence[Any] | None, *common: Any) -> list[Any]:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.send(method, *([] if per_env is None else [per_env[share]]), *common)
        return self._answers()

    def _waiting(self, obs: list[Any]) -> Any:
        self._count_turns(obs)
        return _join(obs)

    def _count_turns(self, obs: list[Any]) -> None:
        """A team's envs take actions for each turn, of which an env may have several."""
        if isinstance(obs[0], list):
            self.action_edges = [0, *accumulate(map(len, obs))]

    def _answers(self) -> list[Any]:
        try:
            return [worker.receive() for worker in self.workers]
        except Exception:
            self.close()
            raise


class WorkerEnvs(JoinedEnvs):
    """`count` envs in `workers` processes, each of which builds its share with `make(count, first)`."""

    def __init__(self, make: Callable[[int, int], Envs], count: int, workers: int) -> None:
        edges = np.linspace(0, count, min(workers, count) + 1).astype(int).tolist()
        processes = [
            Worker(f"Env worker {number}", partial(make, stop - start, start))
            for number, (start, stop) in enumerate(pairwise(edges))
        ]
        super().__init__(processes, edges)


def _join(parts: Sequence[Any]) -> Any:
    """Arrays and lists end to end, within steps and dicts of them."""
    if (first := parts[0]) is None:
        return None
    if isinstance(first, tuple):
        return type(first)(*map(_join, zip(*parts, strict=True)))
    if isinstance(first, dict):
        return {key: _join([part[key] for part in parts]) for key in first}
    return list(chain(*parts)) if isinstance(first, list) else np.concatenate(parts)
