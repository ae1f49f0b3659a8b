"""Actors that play while the learner learns."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from lit_rl.core import Envs, EnvSpec, Learner, SavedState, Seeds, Step, Unit, positive, whole
from lit_rl.datamodules.collectors.actor import Actor, Mailbox, Order, acting_state
from lit_rl.datamodules.collectors.base import Collector
from lit_rl.datamodules.storage.replay import Replay
from lit_rl.envs.workers.processes import InlineWorker, Worker, close_all
from lit_rl.envs.workers.worker_envs import JoinedEnvs
from lit_rl.errors import NotFiniteError, RunError, SetupError

LIMITS = {"count": 1024, "chunk_steps": 100_000, "queue": 1024, "publish_every": 10**15}


@dataclass(frozen=True)
class Actors:
    """Play in other processes, each with `num_envs` envs and a copy of the policy on the CPU.

    Args:
        count: The actors on each rank.
        chunk_steps: The steps that an actor sends at a time.
        queue: The chunks by which an actor may be ahead of the learner, before it has to wait.
        publish_every: The updates after which an actor's next chunk brings it new weights.
        timeout: The seconds for which the learner waits for a chunk, before it takes the actor to hang.
        processes: If false, the actors play in the learner's process. The run is the same.
        free: The learner takes chunks as they come, and more updates while none has. No run then repeats.
    """

    count: int = 2
    chunk_steps: int = 16
    queue: int = 2
    publish_every: int = 10
    timeout: float = 60.0
    processes: bool = True
    free: bool = False

    def __post_init__(self) -> None:
        for name in LIMITS:
            whole(f"The actors' {name}", getattr(self, name), maximum=LIMITS[name])
        positive("The actors' timeout", self.timeout)
        if self.free and not self.processes:
            raise SetupError("Free actors need processes of their own.")


class ActorPool(Collector):
    """Orders chunks from the actors in turn, and takes them in the same order.

    So a run does not depend on timing. No more is ordered than a cycle needs: at its end, all has arrived.
    """

    storage: Replay

    def __init__(
        self,
        settings: Actors,
        make_envs: Callable[..., Envs],
        spec: EnvSpec,
        envs_each: int,
        float_type: str,
        learner: Learner,
        seeds: Seeds,
    ) -> None:
        super().__init__(learner, settings.count * envs_each)
        if learner.acting_policy().initial_state(1):
            raise SetupError("A policy with state cannot be played by actors.")
        self.settings, self.envs_each, self.clock = settings, envs_each, learner.clock
        policy = copy.deepcopy(self._policy()).cpu()
        self.mailboxes = [
            [
                Mailbox(spec, policy, settings.chunk_steps, envs_each, float_type)
                for _ in range(settings.queue)
            ]
            for _ in range(settings.count)
        ]
        self.workers: list[Worker | InlineWorker] = []
        for number, mailboxes in enumerate(self.mailboxes):
            first = number * envs_each
            actor = partial(Actor, partial(make_envs, first=first), first, copy.deepcopy(policy), mailboxes)
            name = f"Actor {number}" + (f" of rank {seeds.rank}" if seeds.rank else "")
            self.workers.append(
                (Worker if settings.processes else InlineWorker)(name, actor, settings.timeout)
            )
        self.turn = 0
        self.versions: list[int | None] = [None] * settings.count  # of the weights that each was last sent
        self.lags: list[int] = []
        self.failure: str | None = None

    def start(self, seeds: list[int], saved: SavedState | None) -> str | None:
        self.turn = saved["turn"] if saved else 0
        for number, worker in enumerate(self.workers):
            own_seeds = seeds[number * self.envs_each :][: self.envs_each]
            worker.seed(own_seeds[0])
            worker.send("start", own_seeds, self.clock.env_steps, saved and saved["actors"][number])
        causes = [worker.receive() for worker in self.workers]
        return next(filter(None, causes), None)

    def plan(self, steps: int, random_steps: int) -> None:
        self.steps = self._stored_steps(steps, random_steps)

    def start_step(self) -> Sequence[Unit]:
        """Stores the next step that an actor has played. A failure sets the clock's, on all ranks."""
        next(self.steps, None)
        return ()

    def _stored_steps(self, steps: int, random_steps: int) -> Iterator[None]:
        count, chunk_steps = self.settings.count, self.settings.chunk_steps
        chunks = np.array_split(np.arange(steps), math.ceil(steps / (count * chunk_steps)) * count)
        unordered = deque(chunk for chunk in chunks if len(chunk))
        self.versions = [None] * count  # as after resuming
        ordered: deque[tuple[int, int]] = deque()
        while (unordered or ordered) and self.failure is None:
            while unordered and len(ordered) < count * self.settings.queue:
                chunk, (lap, actor) = unordered.popleft(), divmod(self.turn, count)
                self.turn += 1
                ordered.append((actor, lap % self.settings.queue))
                self.order(*ordered[-1], len(chunk), random_steps - int(chunk[0]))
            yield from self.store(*ordered.popleft())

    def order(
        self, actor: int, box: int, steps: int, random_steps: int, env_steps: int | None = None
    ) -> None:
        held, new_version, seed = self.versions[actor], None, int(torch.randint(2**62, ()))
        if held is None or self.clock.updates - held >= self.settings.publish_every:
            torch._foreach_copy_(self.mailboxes[actor][box].weights, acting_state(self._policy()))
            self.versions[actor] = new_version = self.clock.updates
        order = Order(box, steps, random_steps, self.random_play, seed, new_version, env_steps)
        self.workers[actor].send("fill", order)

    def store(self, actor: int, box: int) -> Iterator[None]:
        """Waits for the actor's next chunk, and stores it a step at a time."""
        answer = self.receive(actor)
        if not self.learner.ranks.all(answer is not None):
            self.clock.failure = self.failure = self.failure or "An actor of another rank failed."
            return
        self.lags.append(self.clock.updates - answer[0])
        slots = np.arange(actor * self.envs_each, (actor + 1) * self.envs_each)
        rows = self.mailboxes[actor][box].rows
        for (obs, action, *outcome, is_reset), episodes in zip(rows, answer[1], strict=False):
            step = Step._make((*outcome, outcome[0], episodes, is_reset if is_reset.any() else None))
            self.storage.add(step.transitions(obs, action, slots))
            self.episodes += episodes
            yield

    def take_metrics(self) -> dict[str, float]:
        lags, self.lags = self.lags, []
        return {"actors/policy_lag": fmean(lags), "actors/policy_lag_max": max(lags)} if lags else {}

    def envs_to_lend(self) -> Envs:
        self._lent = JoinedEnvs(self.workers, list(range(0, self.count + 1, self.envs_each)), "envs.")
        return self._lent

    def take_back(self, seeds: list[int]) -> None:
        self.storage.cut_episodes()
        self._lent.take_back(seeds)

    def state(self) -> SavedState:
        """After a failure, some actors are ahead of the replay, so no episode can be restored."""
        states = []
        for number, worker in enumerate(self.workers):
            worker.send("state")
            states.append(self.receive(number) or {"envs": None})
        return {"turn": self.turn, "actors": states}

    def close(self) -> None:
        close_all(self.workers)

    def _policy(self) -> torch.nn.Module:
        policy = self.learner.acting_policy()
        assert isinstance(policy, torch.nn.Module)
        return policy

    def receive(self, actor: int) -> Any:
        """The actor's answer, or None once any actor has failed."""
        if self.failure is None:
            try:
                return self.workers[actor].receive()
            except NotFiniteError:
                raise  # the learner's weights may be the cause, so nothing must be saved
            except RunError as error:
                self.failure = str(error)
        return None
