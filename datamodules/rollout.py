"""Fresh experience for on-policy algorithms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from lit_rl.core import (
    SOLO,
    Count,
    Cycle,
    Envs,
    EnvSpec,
    Learner,
    Resources,
    Rollout,
    SavedState,
    Seeds,
    TeamSpec,
    TensorEnvs,
    Unit,
    whole,
)
from lit_rl.core.memory import require_room
from lit_rl.core.nests import map_leaves
from lit_rl.datamodules.base import EnvDataModule
from lit_rl.datamodules.collectors.base import Collector
from lit_rl.datamodules.collectors.host import HostCollector
from lit_rl.datamodules.collectors.team import TeamCollector
from lit_rl.datamodules.collectors.tensor import TensorCollector
from lit_rl.datamodules.storage.rollout import RolloutStorage
from lit_rl.datamodules.storage.team_rollouts import TeamRollouts
from lit_rl.datamodules.storage.uploads import Uploads
from lit_rl.envs.factories import EnvId

TENSOR_CYCLE_STEPS, FEWEST_CYCLES = 2**14, 100  # logging a cycle takes as long as hundreds of tensor steps


class RolloutDataModule(EnvDataModule):
    """Plays a rollout only once the previous one has been learned from.

    For a team, agents that act at the same time take one step together.

    Args:
        rollout_steps: The steps of each env in a rollout. The last rollout is cut to fit the budget.
        cycle_steps: The env steps of one rank in a cycle, rounded down to whole rollouts. By default one
            rollout, or with an env in pure torch, up to 16,384 steps and a hundredth of the budget.
    """

    batch_type = Rollout
    collectors: list[HostCollector | TensorCollector]  # type: ignore[assignment]

    def __init__(
        self, env_id: EnvId, rollout_steps: Count = 2048, cycle_steps: Count | None = None, **kwargs: Any
    ) -> None:
        super().__init__(env_id, **kwargs)
        self.rollout_steps = whole("rollout_steps", rollout_steps)
        self.cycle_steps = None if cycle_steps is None else whole("cycle_steps", cycle_steps)

    def open(self, learner: Learner, resources: Resources, seeds: Seeds) -> EnvSpec | TeamSpec:
        spec = super().open(learner, resources, seeds)
        self.longest = min(self.rollout_steps, self.clock.total_steps // self.stride)
        rows = self.longest * self.num_envs
        # An observation is held as played, as `obs` and as `next_obs`, and where minibatches are drawn.
        needed = rows * sum(
            spec.agents_in(name) * (4 * own.obs_bytes + 128) for name, own in spec.groups.items()
        )
        require_room(
            needed, f"A rollout of {rows:,} steps", "rollout_steps or num_envs", resources.ranks_on_node
        )
        usual = min(TENSOR_CYCLE_STEPS, self.total_steps // resources.world_size // FEWEST_CYCLES)
        wanted = self.cycle_steps or (usual if self.source.backend == "tensor" else 0)
        self.clock.cycle_steps = max(wanted // rows, 1) * self.rollout_steps * self.stride
        return spec

    def make_envs(self) -> list[Envs | TensorEnvs]:
        if not self.source.steps_in_halves(self.num_envs):
            return [self.make_batch(self.num_envs)]
        half = self.num_envs // 2
        return [self.make_batch(half), self.make_batch(half, first=half)]

    def make_collectors(self) -> list[Collector]:
        collectors: list[Collector] = []
        self.storages: list[Any] = []
        self._takes: dict[int, list[Unit]] = {}
        self.uploads, resources = Uploads(self.resources.device), self.resources
        if isinstance(self.spec, TeamSpec):
            team = TeamCollector(self.envs[0], self.learner, resources.device, self.snapshots)  # type: ignore[arg-type]
            team.storage = TeamRollouts(self.spec, self.num_envs, self.learner, resources, self.clip_rewards)
            self.storages.append(team.storage)
            return [team]
        for envs in self.envs:
            collector = (
                TensorCollector(envs, self.learner, resources)  # type: ignore[arg-type]
                if hasattr(envs, "device")
                else HostCollector(envs, self.learner, resources, self.uploads, len(collectors))  # type: ignore[arg-type]
            )
            like = collector.explorer.try_out()
            collector.storage = RolloutStorage(
                collector.envs.spec, self.longest, like, resources.float_type, self.uploads
            )
            collectors.append(collector)
            self.storages.append(collector.storage)
        return collectors

    def start(self, rank_state: SavedState | None) -> None:
        super().start(rank_state)
        if rank_state and self.restored:
            for storage, carried in zip(self.storages, rank_state["carried_return"], strict=True):
                storage.carried_return.copy_(carried)

    def rank_state(self, with_envs: bool = True) -> SavedState:
        return super().rank_state(with_envs) | {
            "carried_return": [each.carried_return for each in self.storages]
        }

    def play(self, cycle: Cycle) -> Iterator[Rollout | dict[str, Rollout]]:
        clock, first, end = self.clock, self.clock.env_steps, self.clock.cycle_end()
        if clock.cycle_steps == self.rollout_steps * self.stride:
            end = first + 1  # also where a changed setting has left the rollouts out of step with the cycles
        while clock.env_steps < end:
            if clock.env_steps > first:
                self.learner.start_cycle()
            steps = min(self.rollout_steps, (clock.total_steps - clock.env_steps) // self.stride)
            self._collect(steps)
            if rollout := self.storages[0].take() if isinstance(self.spec, TeamSpec) else self._take(steps):
                cycle.latest = rollout
                yield rollout
                # Only now, so that the policy which learns is exactly the one that played.
                for group, own in (rollout if isinstance(rollout, dict) else {SOLO: rollout}).items():
                    if (learner := self.learner.groups[group]).normalises_obs:
                        learner.observe(own.obs)
        self.collectors[0].review()

    def _collect(self, steps: int) -> None:
        """With two collectors, one's envs step while the other's are stored and given actions."""
        for collector in self.collectors:
            collector.plan(steps, random_steps=0)
        if isinstance(self.collectors[0], TensorCollector):
            self.learner.run_units(self.collectors[0].steps(steps))
            return
        for step in range(steps + 1):
            for collector in self.collectors:
                if step > 0:
                    collector.finish_step()
                    self.clock.env_steps += self.stride * (collector is self.collectors[-1])
                if step < steps:
                    collector.start_step()
        self.uploads.flush()

    def _take(self, steps: int) -> Rollout | None:
        """None for a rollout of one step that some rank has spent on resets alone."""
        may_be_empty = steps == 1 and self.envs[0].has_reset_steps
        is_empty = may_be_empty and any(storage.is_reset[0].all() for storage in self.storages)
        if steps not in self._takes:
            self._takes[steps] = [Unit("take_rollout", partial(self._joined, steps), (1, steps))]
        (rollout,) = self.learner.run_units(self._takes[steps])
        assert isinstance(rollout, Rollout)
        return None if may_be_empty and not self.learner.ranks.all(not is_empty) else rollout

    @torch.no_grad()
    def _joined(self, steps: int) -> Rollout:
        settings = self.learner.discount, self.clip_rewards, self.envs[0].has_reset_steps
        first, *others = (
            storage.take(steps, collector.explorer.obs, *settings)
            for storage, collector in zip(self.storages, self.collectors, strict=True)
        )
        return map_leaves(lambda *parts: torch.cat(parts, dim=1), first, *others) if others else first
