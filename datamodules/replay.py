"""Stored experience for off-policy algorithms."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from torch import Tensor

from lit_rl.core import Clock, Count, Cycle, EnvSpec, Link, Resources, Transitions, positive, whole
from lit_rl.datamodules.base import EnvDataModule
from lit_rl.datamodules.buffer import ReplayBuffer
from lit_rl.datamodules.memory import available_bytes
from lit_rl.datamodules.priorities import Priorities, Prioritised
from lit_rl.errors import SetupError


class ReplayDataModule(EnvDataModule):
    """Plays, stores each step, and draws batches at a fixed ratio to the steps taken.

    Args:
        capacity: The transitions kept, on each rank.
        batch_size: The rows in an update, on each rank.
        random_steps: The first env steps, over all ranks, which take uniformly random actions.
        learning_starts: The transitions stored, over all ranks, before any update. Default: `random_steps`.
        updates_per_step: The updates for each env step of one rank.
        update_every: The env steps of one rank between bursts of updates.
        n_step: The most steps whose rewards a transition sums.
        prioritised: Sample by TD error instead of uniformly.
        normaliser_block: The observations of one rank that the normaliser takes in at a time.
        cycle_steps: The most env steps of one rank in a cycle. Logging and stopping happen between cycles.
    """

    batch_type = Transitions

    def __init__(
        self,
        env_id: str,
        capacity: Count = 1_000_000,
        batch_size: int = 256,
        random_steps: Count = 1_000,
        learning_starts: Count | None = None,
        updates_per_step: float = 1.0,
        update_every: Count = 1,
        n_step: int = 1,
        prioritised: Prioritised | None = None,
        normaliser_block: int = 50,
        cycle_steps: Count = 1_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(env_id, **kwargs)
        self.capacity = whole("capacity", capacity, minimum=self.num_envs)
        self.batch_size = whole("batch_size", batch_size)
        self.random_steps = whole("random_steps", random_steps, minimum=0)
        self.learning_starts = whole(
            "learning_starts", random_steps if learning_starts is None else learning_starts, 0
        )
        self.n_step, self.prioritised = whole("n_step", n_step), prioritised
        # From here on, in steps of all this rank's envs together.
        self.burst_period = math.ceil(whole("update_every", update_every) / self.num_envs)
        self.normaliser_period = math.ceil(whole("normaliser_block", normaliser_block) / self.num_envs)
        self.cycle_period = math.ceil(whole("cycle_steps", cycle_steps) / self.num_envs)
        ratio = Fraction(positive("updates_per_step", updates_per_step)).limit_denominator(1_000_000)
        self.burst_size = (ratio * self.burst_period * self.num_envs).as_integer_ratio()

    def open(self, resources: Resources, clock: Clock) -> EnvSpec:
        spec = super().open(resources, clock)
        step_bytes = ReplayBuffer.bytes_per_step(spec, resources.float_type) + (9 if self.prioritised else 0)
        needed, available = step_bytes * self.capacity * resources.ranks_on_node, available_bytes()
        if needed > available:
            ranks = f" on each of {resources.ranks_on_node} ranks" if resources.ranks_on_node > 1 else ""
            raise SetupError(
                f"A replay of {self.capacity:,} transitions{ranks} needs {needed / 1e9:,.1f} GB, "
                f"but {available / 1e9:,.1f} GB of memory is available. Lower the data's `capacity`."
            )
        return spec

    def start(self, link: Link, rank_state: dict[str, Any] | None) -> None:
        super().start(link, rank_state)
        self.buffer = ReplayBuffer(self.spec, self.capacity, self.num_envs, self.resources.float_type)
        self.priorities = Priorities(self.prioritised, self.buffer.capacity) if self.prioritised else None
        self.random = np.random.default_rng(link.seeds.draw("replay", env_steps=self.clock.env_steps))
        self.owed = 0  # updates, times the denominator of `burst_size`
        self._equal_weights = np.ones(self.batch_size, self.resources.float_type)
        if rank_state is not None:
            self._load(rank_state)

    def rank_state(self) -> dict[str, Any]:
        return super().rank_state() | {
            "buffer": self.buffer.state_dict(),
            "priorities": self.priorities and self.priorities.state_dict(),
            "random": self.random.bit_generator.state,
            "owed": self.owed,
        }

    def most_cycles(self) -> int:
        budget, cycle = self.clock.total_steps, self.cycle_period * self.stride
        return math.ceil(budget / cycle) + sum(
            budget // period for period in self.clock.alarms if period % cycle
        )

    def cycle(self) -> Cycle:
        return Cycle(self._batches(), self._prioritise if self.priorities else None)

    def _batches(self) -> Iterator[Transitions]:
        clock, cycle = self.clock, self.cycle_period * self.stride
        end = min(clock.next_alarm(), (clock.env_steps // cycle + 1) * cycle)
        while clock.env_steps < end:
            self._play()
            if (
                self.buffer.time % self.burst_period == 0
                and self.buffer.time * self.stride > self.learning_starts
            ):
                updates, self.owed = divmod(self.owed + self.burst_size[0], self.burst_size[1])
                for _ in range(updates):
                    yield self._sample()

    def _play(self) -> None:
        obs, buffer = self.obs, self.buffer
        if self.clock.env_steps < self.random_steps:
            action = self.spec.action.uniform(self.random, self.num_envs)
        else:
            action, _ = self.link.explore(obs)
        buffer.add(obs, action, self.step(action))
        if self.priorities is not None:
            self.priorities.add(buffer.newest(1))
        if self.link.observe is not None and buffer.time % self.normaliser_period == 0:
            self.link.observe(self.to_tensors(buffer.obs(buffer.newest(self.normaliser_period))))

    def _sample(self) -> Transitions:
        if self.priorities is None:
            self._index, weight = (
                self.random.integers(len(self.buffer), size=self.batch_size),
                self._equal_weights,
            )
        else:
            self._index, weight = self.priorities.sample(self.random, self.batch_size, self.clock.progress)
            weight = weight.astype(self.resources.float_type)
        fields = self.buffer.gather(self._index, self.n_step, self.link.discount)
        return Transitions._make(self.to_tensors((*fields, weight)))

    def _prioritise(self, td_error: Tensor) -> None:
        assert self.priorities is not None
        self.priorities.update(self._index, td_error.cpu().numpy())

    def _load(self, state: dict[str, Any]) -> None:
        if (saved := state["buffer"]["capacity"]) != self.buffer.capacity:
            raise SetupError(
                f"The checkpoint's replay has a capacity of {saved:,}, not {self.buffer.capacity:,}."
            )
        self.buffer.load_state_dict(state["buffer"])
        if not self.restored:
            self.buffer.cut_episodes()
        if self.priorities is not None and state["priorities"] is not None:
            self.priorities.load_state_dict(state["priorities"])
        elif self.priorities is not None:
            self.priorities.add(np.arange(len(self.buffer)))
        self.random.bit_generator.state, self.owed = state["random"], state["owed"]
