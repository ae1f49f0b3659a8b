"""Stored experience for off-policy algorithms."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

from lit_rl.core import (
    SOLO,
    Burst,
    Count,
    Cycle,
    Envs,
    EnvSpec,
    Learner,
    Resources,
    SavedState,
    Seeds,
    TeamSpec,
    TensorEnvs,
    Trajectories,
    Transitions,
    Unit,
    positive,
    whole,
)
from lit_rl.core.memory import require_room
from lit_rl.core.nests import to_device
from lit_rl.datamodules.base import EnvDataModule
from lit_rl.datamodules.collectors.actor_pool import ActorPool, Actors
from lit_rl.datamodules.collectors.base import Collector
from lit_rl.datamodules.collectors.free_actors import FreeActorPool
from lit_rl.datamodules.collectors.host import HostCollector
from lit_rl.datamodules.collectors.random_play import RandomPlay
from lit_rl.datamodules.collectors.team import TeamCollector
from lit_rl.datamodules.collectors.tensor import TensorCollector
from lit_rl.datamodules.storage.choice import ReplayChoice
from lit_rl.datamodules.storage.eviction import Eviction
from lit_rl.datamodules.storage.priorities import Prioritised
from lit_rl.datamodules.storage.sampler import Sampler
from lit_rl.datamodules.storage.tensor_buffer import TensorBuffer
from lit_rl.datamodules.storage.uploads import Uploads
from lit_rl.envs.adapters.goals import Hindsight
from lit_rl.envs.factories import EnvId
from lit_rl.errors import SetupError

LONGEST_TRACED_SPAN = 32  # each further step of a span lengthens the graph
MOST_N_STEP = 100_000


class ReplayDataModule(EnvDataModule):
    """Plays, stores each step, and draws batches at a fixed ratio to the steps taken.

    For a team, each group has its own replay, and each update is one of every group.

    Args:
        capacity: The transitions kept, on each rank and for each group.
        batch_size: The rows in an update, on each rank.
        random_steps: The first env steps, over all ranks, which take uniformly random actions.
        learning_starts: The env steps stored, over all ranks, before any update. Default: `random_steps`.
        updates_per_step: The updates for each env step of one rank.
        update_every: The env steps of one rank between bursts of updates.
        n_step: The most steps whose rewards a transition sums.
        prioritised: Sample by TD error instead of uniformly.
        eviction: Keep whole episodes, and forget them by this rule. By default the oldest transition goes.
        actors: Play in other processes, while the learner learns.
        normaliser_block: The observations of one rank that the normaliser takes in at a time.
        cycle_steps: The most env steps of one rank in a cycle. Logging and stopping happen between cycles.
        hindsight: For a goal env, replay steps with goals that their episodes did achieve.
        random_hold: The steps for which each action of `random_steps` is held.
    """

    batch_type = Transitions

    def __init__(
        self,
        env_id: EnvId,
        capacity: Count = 1_000_000,
        batch_size: int = 256,
        random_steps: Count = 1_000,
        learning_starts: Count | None = None,
        updates_per_step: float = 1.0,
        update_every: Count = 1,
        n_step: int = 1,
        prioritised: Prioritised | None = None,
        eviction: Eviction | None = None,
        actors: Actors | None = None,
        normaliser_block: int = 50,
        cycle_steps: Count = 1_000,
        hindsight: Hindsight | None = None,
        random_hold: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(env_id, **kwargs)
        self.envs_in_all = self.num_envs * (actors.count if actors else 1)
        self.capacity = whole("capacity", capacity, minimum=self.envs_in_all)
        self.batch_size = whole("batch_size", batch_size)
        self.random_steps = whole("random_steps", random_steps, minimum=0)
        self.random_hold = whole("random_hold", random_hold)
        self.learning_starts = whole(
            "learning_starts", random_steps if learning_starts is None else learning_starts, 0
        )
        self.n_step, self.actors = whole("n_step", n_step, maximum=MOST_N_STEP), actors
        self.choice = ReplayChoice(self.capacity, self.n_step, prioritised, eviction, hindsight)
        self.source = replace(self.source, hindsight=hindsight)
        # From here on, in steps of `num_envs` envs together.
        self.burst_period = math.ceil(whole("update_every", update_every) / self.num_envs)
        self.normaliser_period = math.ceil(whole("normaliser_block", normaliser_block) / self.num_envs)
        self.cycle_period = math.ceil(whole("cycle_steps", cycle_steps) / self.num_envs)
        ratio = Fraction(positive("updates_per_step", updates_per_step)).limit_denominator(1_000_000)
        self.burst_size = (ratio * self.burst_period * self.num_envs).as_integer_ratio()

    @property
    def is_stock(self) -> bool:
        return super().is_stock and self.choice.is_stock

    def open(self, learner: Learner, resources: Resources, seeds: Seeds) -> EnvSpec | TeamSpec:
        spec = super().open(learner, resources, seeds)
        self.clock.cycle_steps = self.cycle_period * self.stride
        self.clock.warm_up_steps = max(self.random_steps, self.learning_starts)
        self.replay = self.choice.replay(self.source, hasattr(self.envs[0], "device"), learner, resources)
        if self.random_hold > 1 and isinstance(spec, TeamSpec):
            raise SetupError("random_hold is for single-agent envs. For a team, leave it at 1.")
        if self.actors:
            self.teardown("fit")  # it was only for the spec
            if isinstance(spec, TeamSpec):
                raise SetupError("actors play single-agent envs. For a team, set num_workers.")
        # Two observations, a span's indices and rewards, and a network's activations.
        needed = self.batch_size * (2 * self.replay.step_bytes + 32 * self.n_step + 4096)
        require_room(needed, f"A batch of {self.batch_size:,}", "batch_size", resources.ranks_on_node)
        return spec

    def make_envs(self) -> list[Envs | TensorEnvs]:
        if not self.actors:
            return [self.make_batch(self.num_envs, on_host=self.choice.keeps_episodes(self.learner))]
        # Away from the learner's process, from which the actors will be forked.
        apart = self.actors.processes and self.source.can_be_in_workers
        return [self.source.make(1, self.resources.float_type, workers=int(apart))]

    def make_collectors(self) -> list[Collector]:
        self.replay.allocate(self.envs_in_all, self.seeds.draw("replay", env_steps=self.clock.env_steps)[0])
        collector = self._make_collector()
        collector.storage, collector.random_play = self.replay, RandomPlay(self.random_hold, self.seeds)
        return [collector]

    def start(self, rank_state: SavedState | None) -> None:
        super().start(rank_state)
        self.stored_steps = self.owed = 0  # `owed` is updates, times the denominator of `burst_size`
        if rank_state is not None:
            self.replay.load_state_dict(rank_state, episodes_go_on=self.restored)
            # A failure can leave the ranks at different steps, but they must update together.
            counts = rank_state["stored_steps"], rank_state["owed"]
            self.stored_steps, self.owed = self.learner.ranks.gather(counts)[0]
        self.samplers = {group: self._make_sampler(group) for group in self.spec.groups}
        is_traceable = (
            self.replay.kind is TensorBuffer and self.replay.uploads.device == self.resources.device
        )
        self._observe = {
            group: Unit("observe", partial(self._show_block, group), is_traceable=is_traceable)
            for group, learner in self.learner.groups.items()
            if learner.normalises_obs
        }

    def rank_state(self, with_envs: bool = True) -> SavedState:
        counts = {"stored_steps": self.stored_steps, "owed": self.owed}
        return super().rank_state(with_envs) | self.replay.state_dict() | counts

    def take_metrics(self) -> dict[str, float]:
        return super().take_metrics() | (self.replay.metrics(self.seeds) if self.seeds.rank == 0 else {})

    def play(self, cycle: Cycle) -> Iterator[Burst | Trajectories]:
        (collector,), clock, updates = self.collectors, self.clock, self.clock.updates
        steps, random_steps = (
            math.ceil((at - clock.env_steps) / self.stride) for at in (clock.cycle_end(), self.random_steps)
        )
        collector.plan(steps, random_steps)
        self._layout: object = None  # a callback may have changed how the algorithm learns
        if collector.is_deferred:
            yield [unit for _ in range(steps) for unit in self._deferred_step(collector)]
        for _ in range(0 if collector.is_deferred else steps):
            if clock.failure is None:
                yield from self._step(collector)
        collector.review()
        if clock.updates > updates:
            batches = {group: self.samplers[group].latest() for group in self.replay.ready}
            cycle.latest = batches.get(SOLO, batches)

    def _step(self, collector: Collector) -> Iterator[Burst | Trajectories]:
        """The updates that a step earns are taken while the envs take it, on all that came before it."""
        while self.actors and self._has_warmed_up() and self.replay.ready and collector.is_starved():
            yield self._updates(1)
        replay, is_burst = self.replay, self._is_burst(self.stored_steps + 1)
        if is_burst:
            replay.queue_priorities()
        collector.start_step()
        if self.clock.failure is not None:
            return
        self.clock.env_steps += self.stride
        if overlaps := is_burst and replay.is_all_ready():
            yield self._burst()
        try:
            collector.finish_step()
        except BaseException:  # a resumed run takes this step again, but not its updates
            self.clock.env_steps -= self.stride
            self.owed -= self.burst_size[0] * overlaps
            raise
        self.stored_steps += 1
        if self._is_block_full():
            replay.is_all_ready()
            self.learner.run_units(self._observing())
        if is_burst and not overlaps:
            replay.is_all_ready()
            yield self._burst()
        if self._has_warmed_up():
            yield from replay.episodes_due(self.stored_steps, self.num_envs)

    def _deferred_step(self, collector: Collector) -> Burst:
        self.stored_steps += 1
        self.replay.ready = [SOLO]  # the first step is never spent on a reset
        observing = self._observing() if self._is_block_full() else []
        return [
            *collector.start_step(),
            *observing,
            *(self._burst() if self._is_burst(self.stored_steps) else ()),
        ]

    def _is_burst(self, step: int) -> bool:
        return step % self.burst_period == 0 and step * self.stride > self.learning_starts

    def _has_warmed_up(self) -> bool:
        return self.stored_steps * self.stride > self.learning_starts

    def _is_block_full(self) -> bool:
        return self.stored_steps % self.normaliser_period == 0

    def _burst(self) -> Burst:
        if not self.replay.ready:
            return []
        updates, self.owed = divmod(self.owed + self.burst_size[0], self.burst_size[1])
        return self._updates(updates)

    def _updates(self, count: int) -> Burst:
        self.replay.queue_priorities()
        self.replay.uploads.flush()
        ready, groups = self.replay.ready, self.learner.groups
        if (layout := [self.samplers[group].layout for group in ready]) != self._layout:
            self._layout = layout
            self._update = [
                groups[each].update_unit(self.samplers[each], each == ready[-1]) for each in ready
            ]
        return self._update * count

    def _observing(self) -> Burst:
        return [self._observe[group] for group in self.replay.ready if group in self._observe]

    def _show_block(self, group: str) -> None:
        buffer = self.replay.buffers[group]
        buffer.uploads.flush()
        obs = buffer.typical_obs(buffer.newest(self.normaliser_period * self.num_envs))
        self.learner.groups[group].observe(to_device(obs, self.resources.device))

    def _make_collector(self) -> Collector:
        learner, resources = self.learner, self.resources
        if self.actors:
            assert isinstance(self.spec, EnvSpec)
            pace, float_type = self.stride * self.actors.count, resources.float_type
            make = partial(self.source.make, self.num_envs, float_type, pace=pace, seeds=self.making_seeds())
            pool = FreeActorPool if self.actors.free else ActorPool
            return pool(self.actors, make, self.spec, self.num_envs, float_type, learner, self.seeds)
        envs: Any = self.envs[0]
        if isinstance(self.spec, TeamSpec):
            return TeamCollector(envs, learner, resources.device, self.snapshots)
        if self.replay.kind is TensorBuffer:
            return TensorCollector(envs, learner, resources)
        is_shared = self.replay.uploads.device == resources.device
        uploads = self.replay.uploads if is_shared else Uploads(resources.device)
        return HostCollector(envs, learner, resources, uploads)

    def _make_sampler(self, group: str) -> Sampler:
        settings = self.learner.groups[group].discount, self.n_step, self.clip_rewards
        sampler = self.replay.sampler(
            self.replay.buffers[group], self.batch_size, self.clock, self.resources.device, *settings
        )
        sampler.is_traceable &= self.n_step <= LONGEST_TRACED_SPAN
        return sampler
