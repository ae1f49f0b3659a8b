"""What every algorithm shares: the link to its datamodule, the cycle loop and logging."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lit_rl.algorithms.resumable import Resumable
from lit_rl.algorithms.statistics import EpisodeStatistics, mean_metrics
from lit_rl.core import (
    Cycle,
    EnvSpec,
    Experience,
    Link,
    Metrics,
    Obs,
    Resources,
    Seeds,
    Trajectories,
    between,
    one_of,
    positive,
)
from lit_rl.core.batches import to_tensors
from lit_rl.core.descriptions import RemembersArguments, describe
from lit_rl.engine import CompileMode, Engine, accelerated
from lit_rl.engine.loop_counters import advance_global_step, log_against
from lit_rl.engine.preparation import prepare_trainer
from lit_rl.engine.random_state import separate_random_state
from lit_rl.errors import NotFiniteError, RunError, SetupError
from lit_rl.networks.modes import EvaluationMode, batch_norm_layers
from lit_rl.networks.normalisers import ObsNormaliser


class Algorithm(RemembersArguments, Resumable):
    """A subclass sets `learns_from` and writes `build`, `configure_optimizers` and `learn`.

    Args:
        discount: γ, the weight of the next step's return.
        normalise_obs: Standardise real-valued observations by their running mean and variance.
        obs_clip: The size to which standardised observations are clipped.
        compile: `auto` compiles what the budget will call often enough, if there is a C++ compiler.
    """

    learns_from: ClassVar[type]
    routine_prefix = ""  # tells apart the accelerated methods of algorithms that share an engine

    def __init__(
        self,
        discount: float = 0.99,
        normalise_obs: bool = False,
        obs_clip: float = 10.0,
        compile: CompileMode = "auto",
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.discount = between("discount", discount, 0, 1)
        self.obs_clip = positive("obs_clip", obs_clip) if normalise_obs else None
        self.compile_mode: CompileMode = one_of("compile", compile, ("auto", True, False))
        self.cpc: Any = None
        self.recorded: dict[str, float] = {}
        self.save_hyperparameters(describe(self.arguments))

    def build(self, spec: EnvSpec) -> None:
        """Creates `self.policy` and every other network."""
        raise NotImplementedError

    def learn(self, batch: Any) -> Metrics | Iterator[Metrics]:
        """Takes one update and returns its metrics, or takes several and yields the metrics of each.

        A `td_error` among them, `[batch]`, is not logged but becomes the batch's replay priorities.
        """
        raise NotImplementedError

    def start_cycle(self) -> None:
        """The place to follow schedules that change once a cycle, before any of its steps are taken."""

    def before_acting(self) -> None:
        """The place to follow schedules of the policy's own, which change with every env step."""

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        """Actions for the training envs, and the policy's notes on them."""
        self.before_acting()
        with torch.no_grad():
            return self._act(obs)

    def diagnostics(self, batch: Any) -> Metrics:
        """What the policy's network, if it has a `diagnostics` method, says about the cycle's last batch."""
        if not hasattr(self.policy.network, "diagnostics"):
            return {}
        with torch.no_grad(), separate_random_state(self.device):
            return self.policy.network.diagnostics(self.policy.normaliser(batch.obs))

    def link(self) -> Link:
        """What the datamodule may use of this algorithm."""
        self.evaluation_mode = EvaluationMode(self)
        normalises = isinstance(getattr(self.policy, "normaliser", None), ObsNormaliser)
        return Link(
            explore=self._explore_arrays,
            acting_policy=self._acting_policy,
            observe=self._observe if normalises else None,
            agree=self.engine.ranks.all,
            discount=self.discount,
            seeds=self.seeds,
            cpc=self.cpc,
        )

    def record(self, metrics: dict[str, float]) -> None:
        """Logs numbers at the current env step, and shows them to callbacks. Call it on every rank."""
        self.recorded |= metrics
        self.trainer.callback_metrics.update(zip(metrics, torch.tensor(list(metrics.values())), strict=True))
        for logger in self.trainer.loggers:
            logger.log_metrics({"env_steps": self.clock.env_steps, **metrics}, step=self.clock.env_steps)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        name = type(self).__name__
        if stage != "fit" or not isinstance(data, Experience):
            raise SetupError(
                f"{name} is trained by `trainer.fit(module, datamodule=...)` on a lit_rl datamodule."
            )
        if data.batch_type is not self.learns_from:
            raise SetupError(
                f"{name} learns from {self.learns_from.__name__} batches, "
                f"but {type(data).__name__} gives {data.batch_type.__name__} batches."
            )
        ranks, float_type = prepare_trainer(self.trainer)
        self.resources = Resources(ranks.device, float_type, ranks.cores, ranks.size, ranks.on_node)
        self.begin_run(data, Seeds(ranks.gather(torch.initial_seed())[0], ranks.rank))
        self.engine = Engine(self, self.compile_mode, self.clock, ranks)

    def on_train_start(self) -> None:
        self._episodes = [EpisodeStatistics(self.engine.ranks)]  # in a list, to keep it out of the networks
        self._batch_norms = batch_norm_layers(self)
        self.start_run(self.link())
        log_against(self.trainer, self.clock)
        self.clock.start_lap()

    def on_fit_end(self) -> None:
        if self.clock.failure is not None:
            raise RunError(
                f"{self.clock.failure.strip()}\nTraining stopped at env step {self.clock.env_steps:,}."
            )

    def teardown(self, stage: str) -> None:
        self.engine.accelerator.close()

    def training_step(self, cycle: Cycle, batch_idx: int) -> None:
        self.recorded = {}
        self.start_cycle()
        updates: list[Metrics] = []
        try:
            with self.engine.cycle():
                self._learn_from(cycle, updates)
        except NotFiniteError as error:
            self._require_finite_losses(mean_metrics(updates))  # if there is one, it came first
            raise NotFiniteError(f"{error} at env step {self.clock.env_steps:,}.") from None
        self.engine.share_statistics(self._batch_norms)
        self._log_cycle(mean_metrics(updates, self.engine.ranks))
        advance_global_step(self.trainer)
        self.clock.interrupted |= self.clock.failure is not None
        self.trainer.should_stop |= self.clock.finished or self.clock.interrupted

    def _learn_from(self, cycle: Cycle, updates: list[Metrics]) -> None:
        for batch in cycle:
            if type(batch) is Trajectories:
                updates.append(self.cpc.learn(batch, self.engine))
                continue
            learned = self.learn(batch)
            for metrics in [learned] if isinstance(learned, dict) else learned:
                td_error = metrics.pop("td_error", None)
                if cycle.prioritise is not None and td_error is not None:
                    cycle.prioritise(td_error)
                updates.append(metrics)
                self.clock.updates += 1
        if cycle.latest is not None:
            updates.append(self.diagnostics(cycle.latest))

    @accelerated
    def _act(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        with self.evaluation_mode:
            return self.policy.explore(obs)

    def _explore_arrays(self, obs: Any) -> tuple[np.ndarray, dict[str, Tensor]]:
        action, notes = self.explore(to_tensors(obs, self.engine.device))
        return action.numpy(force=True), notes

    def _acting_policy(self) -> torch.nn.Module:
        self.before_acting()
        return self.policy

    def _observe(self, obs: Obs) -> None:
        self.policy.normaliser.update(obs, self.engine.moments)

    def _require_finite_losses(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise NotFiniteError(f"{name} became {value} by env step {self.clock.env_steps:,}.")

    def _log_cycle(self, metrics: dict[str, float]) -> None:
        self._require_finite_losses(metrics)
        (episodes,) = self._episodes
        episodes.update(self.data.take_episodes())
        metrics = episodes.compute() | metrics | self.data.take_metrics()
        episodes.reset()
        self.record(
            {name if "/" in name else f"train/{name}": value for name, value in metrics.items()}
            | {"updates": self.clock.updates, "time/wall_seconds": self.clock.wall_seconds}
            | {"time/steps_per_second": self.clock.lap()}
        )
