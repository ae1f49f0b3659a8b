"""A learner for each of the groups of a multi-agent env."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from lit_rl.algorithms.base import Algorithm, SchedulerFactory
from lit_rl.algorithms.parts import OptimizerFactory
from lit_rl.core import Metrics, TeamSpec
from lit_rl.engine import CompileMode
from lit_rl.engine.rates import Schedule
from lit_rl.errors import SetupError, suggestion
from lit_rl.networks.encoders import EncoderFactory
from lit_rl.networks.team_policy import TeamPolicy


class Team(Algorithm):
    """Gives each group of agents an algorithm of its own: networks, optimizers and discount.

    Args:
        algorithm: What each group gets a copy of.
        groups: By group, settings that replace those of its algorithm, such as `{lifting: {discount: 0.9}}`.
        algorithms: By group, an algorithm to use instead of `algorithm`.
        compile: `auto` compiles what the budget will call often enough, if there is a C++ compiler.
        lr_scheduler: A scheduler for every optimizer of every group.
        optimizer: For every group, as its algorithm's setting.
        encoder: Likewise.
        tf32: On a GPU, multiply in TF32. By default it does, unless the Trainer is `deterministic`.
        cuda_graphs: On a GPU, `auto` captures what is compiled, and `true` captures even without compiling.
    """

    learns_with_memory = True  # if the member does
    plays = TeamSpec
    policy: TeamPolicy

    def __init__(
        self,
        algorithm: Algorithm,
        groups: dict[str, dict[str, Any]] | None = None,
        algorithms: dict[str, Algorithm] | None = None,
        compile: CompileMode = "auto",
        lr_scheduler: SchedulerFactory | None = None,
        optimizer: OptimizerFactory | None = None,
        encoder: EncoderFactory | None = None,
        tf32: bool | None = None,
        cuda_graphs: CompileMode = "auto",
    ) -> None:
        super().__init__(compile=compile, lr_scheduler=lr_scheduler, tf32=tf32, cuda_graphs=cuda_graphs)
        self.templates: dict[str | None, Algorithm] = {None: algorithm}
        self.templates |= {str(group): each for group, each in (algorithms or {}).items()}
        if common := {
            name: value for name, value in {"optimizer": optimizer, "encoder": encoder}.items() if value
        }:
            self.templates = {group: _copy(each, common) for group, each in self.templates.items()}
        for group, changes in (groups or {}).items():
            try:
                self.templates[str(group)] = _copy(
                    self.templates.get(str(group), self.templates[None]), changes
                )
            except TypeError as error:
                raise SetupError(f"The settings of the group {group!r} do not fit: {error}") from error
        self.learns_from = algorithm.learns_from
        if any(each.learns_from is not self.learns_from for each in self.templates.values()):
            raise SetupError("A Team's algorithms must all be on-policy, or all be off-policy.")
        if any(each.episode_learner for each in self.templates.values()):
            raise SetupError("A Team's algorithms cannot have an auxiliary learner.")

    def build(self, spec: Any) -> None:
        for group in map(str, self.templates.keys() - {None, *spec.groups}):
            raise SetupError(
                f"There is no group {group!r} among {', '.join(spec.groups)}.{suggestion(group, spec.groups)}"
            )
        self.members = {
            group: _copy(self.templates.get(group, self.templates[None])) for group in spec.groups
        }
        for group, member in self.members.items():
            member.build_for(spec.groups[group])
        self.networks = nn.ModuleList(self.members.values())
        policies = {group: member.policy for group, member in self.members.items()}
        self.policy = TeamPolicy(
            replace(spec, groups={group: each.spec for group, each in policies.items()}), policies
        )

    def optimizers_and_schedules(self) -> tuple[list[torch.optim.Optimizer], list[Schedule]]:
        for group, member in self.members.items():
            member.clock, member.engine, member.routine_prefix = self.clock, self.engine, f"{group}/"
            member.metric_prefix, member.cycle_metrics = f"train/{group}/", self.cycle_metrics
            member.ranks, member.seeds = self.ranks, self.seeds
        self._configured = [member.optimizers_and_schedules() for member in self.members.values()]
        optimizers, schedules = super().optimizers_and_schedules()
        return optimizers, schedules + [each for _, own in self._configured for each in own]

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [each for own, _ in self._configured for each in own]

    @property
    def groups(self) -> dict[str, Algorithm]:
        return self.members

    @property
    def parts_seen(self) -> list[str]:
        return [name for each in self.templates.values() for name in each.parts_seen]

    def start_cycle(self) -> None:
        for member in self.members.values():
            member.start_cycle()

    def diagnostics(self, batches: Any) -> Metrics:
        found = {group: self.members[group].diagnostics(batch) for group, batch in batches.items()}
        return {f"train/{group}/{name}": value for group, own in found.items() for name, value in own.items()}


def _copy(algorithm: Algorithm, changes: dict[str, Any] | None = None) -> Algorithm:
    return type(algorithm)(**algorithm.arguments | (changes or {}))
