"""What every algorithm shares: what a subclass writes, and what its datamodule may use of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_rl.algorithms.loop import TrainingLoop
from lit_rl.algorithms.parts import OptimizerFactory, Parts
from lit_rl.algorithms.schedulers import optimizers_and_schedules
from lit_rl.algorithms.statistics import PackedMetrics, packed
from lit_rl.core import (
    SOLO,
    ArraySpec,
    BatchSource,
    Cycle,
    Decision,
    EnvSpec,
    EpisodeLearner,
    Metrics,
    Obs,
    PolicyState,
    Rollout,
    TeamSpec,
    Trajectories,
    Unit,
    between,
    one_of,
    positive,
)
from lit_rl.core.descriptions import RemembersArguments, describe
from lit_rl.core.random_state import separate_random_state
from lit_rl.engine import CompileMode, accelerated, is_accelerated
from lit_rl.engine.rates import Schedule
from lit_rl.errors import SetupError
from lit_rl.functional.schedules import linear_schedule
from lit_rl.networks.encoders import EncoderFactory
from lit_rl.networks.memory import has_memory
from lit_rl.networks.modes import evaluating
from lit_rl.networks.policy import Policy

SchedulerFactory = Callable[[Optimizer], LRScheduler]


class Algorithm(RemembersArguments, TrainingLoop):
    """A subclass sets `learns_from` and writes `build`, `configure_optimizers` and `learn`.

    Args:
        discount: γ, the weight of the next step's return.
        normalise_obs: Standardise observations, other than categories and bounded images, by their running
            mean and variance. `auto` does so for those whose bounds are far from zero or from unit scale.
        obs_clip: The size to which standardised observations are clipped.
        compile: `auto` compiles what the budget will call often enough, if there is a C++ compiler.
        lr_scheduler: Any `torch.optim.lr_scheduler` class. Each optimizer gets one, stepped after each cycle.
        anneal_learning_rate: Lower the rates linearly to 0 over the budget.
        optimizer: Any `torch.optim` class, which is given the algorithm's learning rate. By default, Adam.
        encoder: For every network, what gives the features of observations, such as `Recurrent`.
        actor_sees: The parts of a Dict observation that the actor is given. By default, all of its own.
        critic_sees: The same for the critic. A team's may also name `state` or `joined`.
        tf32: On a GPU, multiply in TF32. By default it does, unless the Trainer is `deterministic`.
        cuda_graphs: On a GPU, `auto` captures what is compiled, and `true` captures even without compiling.
    """

    learns_with_memory = False
    routine_prefix = ""  # tells apart the accelerated methods of algorithms that share an engine
    metric_prefix = ""

    def __init__(
        self,
        discount: float = 0.99,
        normalise_obs: Literal["auto"] | bool = "auto",
        obs_clip: float = 10.0,
        compile: CompileMode = "auto",
        lr_scheduler: SchedulerFactory | None = None,
        anneal_learning_rate: bool = False,
        optimizer: OptimizerFactory | None = None,
        encoder: EncoderFactory | None = None,
        actor_sees: list[str] | str | None = None,
        critic_sees: list[str] | str | None = None,
        tf32: bool | None = None,
        cuda_graphs: CompileMode = "auto",
    ) -> None:
        super().__init__(compile, tf32, cuda_graphs)
        self.discount = between("discount", discount, 0, 1)
        self.normalise_obs = one_of("normalise_obs", normalise_obs, ("auto", True, False))
        self.obs_clip = positive("obs_clip", obs_clip) if normalise_obs else None
        self.make_scheduler, self.anneal_learning_rate = lr_scheduler, anneal_learning_rate
        self.parts = Parts(optimizer, encoder, actor_sees, critic_sees)
        self._td_errors: Tensor | None = None
        self._units: dict[object, Unit] = {}
        self.save_hyperparameters(describe(self.arguments))

    def build(self, spec: EnvSpec) -> None:
        """Creates `self.policy` and every other network."""
        raise NotImplementedError

    def learn(self, batch: Any) -> Metrics | Iterator[Metrics]:
        """Takes one update and returns its metrics, or takes several and yields the metrics of each.

        If it is `@accelerated`, a replay's sampling is compiled into it and a burst runs without Python.
        """
        raise NotImplementedError

    def prioritise(self, td_error: Tensor) -> None:
        """Gives a prioritised replay the `[batch]` errors of the batch that is being learned from."""
        if self._td_errors is not None:
            self._td_errors.copy_(td_error.detach())

    def start_cycle(self) -> None:
        """The place to follow schedules before a cycle's first step, and before each further rollout."""
        if self.anneal_learning_rate:
            clock = self.clock
            progress = clock.progress if self.learns_from is Rollout else clock.progress_in_whole_cycles
            for optimizer in self.annealed_optimizers():
                self.engine.rates.anneal(optimizer, linear_schedule(1, 0, progress))

    def annealed_optimizers(self) -> list[Optimizer]:
        return self._optimizers

    def before_acting(self) -> None:
        """The place to follow schedules of the policy's own. It is compiled with each action."""

    @accelerated
    def explore(self, obs: Obs, state: PolicyState) -> Decision:
        """Actions for the training envs."""
        self.before_acting()
        with evaluating(self.policy):
            return self.policy.decide(obs, state)

    def acting_policy(self) -> Policy:
        self.before_acting()
        return self.policy

    @accelerated
    def observe(self, obs: Obs) -> None:
        self.policy.normaliser.update(obs, self.engine.moments)

    @property
    def parts_seen(self) -> list[str]:
        return [*(self.parts.actor_sees or []), *(self.parts.critic_sees or [])]

    @property
    def normalises_obs(self) -> bool:
        return self.policy.normaliser.has_statistics

    @property
    def groups(self) -> Mapping[str, Algorithm]:
        return {SOLO: self}

    @property
    def episode_learner(self) -> EpisodeLearner | None:
        return None

    def update_unit(self, source: BatchSource, is_counted: bool) -> Unit:
        def update() -> PackedMetrics:
            learned = self.learn(source.sample())
            *earlier, metrics = [learned] if isinstance(learned, dict) else learned
            for each in earlier:
                self._count_update(each)
            source.update_priorities()
            return packed(metrics, self.metric_prefix)

        self._td_errors = source.td_errors
        is_traceable = source.is_traceable and is_accelerated(self.learn)
        unit = Unit(f"{self.routine_prefix}learn", update, (source.batch_size,), 0, is_counted, is_traceable)
        return self._units.setdefault(
            (source, source.layout, is_counted, is_traceable), unit
        )  # with its graph

    def start_run(self) -> None:
        for learner in (self, *self.groups.values()):
            learner.forget_units()
        super().start_run()

    def forget_units(self) -> None:
        """Those of an earlier `fit` read its data."""
        self._units.clear()

    def run_units(self, units: Sequence[Unit]) -> list[Any]:
        return self.engine.run_units(units)

    def take_updates(self, units: Sequence[Unit]) -> None:
        """Runs them, and keeps their metrics for the cycle's log."""
        self.cycle_metrics.extend(filter(None, self.run_units(units)))

    def diagnostics(self, batch: Any) -> Metrics:
        """What the policy's network, if it has a `diagnostics` method, says about the cycle's last batch."""
        if not hasattr(self.policy.network, "diagnostics"):
            return {}
        with torch.no_grad(), separate_random_state(), evaluating(self.policy):
            return self.policy.network.diagnostics(self.policy.normaliser(batch.obs))

    def build_for(self, spec: EnvSpec | TeamSpec) -> None:
        super().build_for(spec)
        self.parts.require_used(self, "encoder", "actor_sees", "critic_sees")
        if has_memory(self) and not self.learns_with_memory:
            raise SetupError(f"{type(self).__name__} cannot train a network with memory. PPO can.")

    def spec_for_networks(self, spec: EnvSpec | TeamSpec) -> EnvSpec | TeamSpec:
        def settled(leaf: ArraySpec) -> ArraySpec:
            if self.normalise_obs == "auto":
                return leaf if leaf.standardise == "by_default" else replace(leaf, standardise="never")
            return replace(leaf, standardise="if_asked") if leaf.standardise == "by_default" else leaf

        return spec.with_arrays(settled) if isinstance(spec, EnvSpec) else spec  # members settle their own

    def optimizers_and_schedules(self) -> tuple[list[Optimizer], list[Schedule]]:
        self._optimizers, schedules = optimizers_and_schedules(
            self.configure_optimizers(), self.make_scheduler
        )
        self.parts.require_used(self, "optimizer")
        return self._optimizers, schedules

    def learn_from_cycle(self, cycle: Cycle) -> None:
        for work in cycle:
            if isinstance(work, list):
                self.take_updates(work)
            elif isinstance(work, Trajectories):
                assert self.episode_learner is not None
                self.cycle_metrics.append(packed(self.episode_learner.learn(work)))
            else:
                for group, rollout in (work if isinstance(work, dict) else {SOLO: work}).items():
                    self.groups[group].learn_from_rollout(rollout)
        if cycle.latest is not None:
            self.cycle_metrics.append(packed(self.diagnostics(cycle.latest)))

    def learn_from_rollout(self, rollout: Rollout) -> None:
        before, learned = self.clock.updates, self.learn(rollout)
        if isinstance(learned, dict) and self.clock.updates > before:  # its epochs have counted theirs
            self.cycle_metrics.append(packed(learned, self.metric_prefix))
            return
        for metrics in [learned] if isinstance(learned, dict) else learned:
            self._count_update(metrics)

    def _count_update(self, metrics: Metrics) -> None:
        self.cycle_metrics.append(packed(metrics, self.metric_prefix))
        self.clock.updates += 1
