"""What every algorithm shares: the link to its datamodule, the cycle loop and logging."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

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
from lit_rl.errors import RunError, SetupError
from lit_rl.networks.normalisers import ObsNormaliser

MODE_SENSITIVE = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)


class Algorithm(RemembersArguments, Resumable):
    """A subclass sets `learns_from` and writes `build`, `configure_optimizers` and `learn`.

    Args:
        discount: γ, the weight of the next step's return.
        normalise_obs: Standardise real-valued observations by their running mean and variance.
        obs_clip: The size to which standardised observations are clipped.
        compile: `auto` compiles what the budget will call often enough, if there is a C++ compiler.
    """

    learns_from: ClassVar[type]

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

    def explore(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        """Actions for the training envs, and the policy's notes on them."""
        with torch.no_grad():
            return self._act(obs)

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
        self._mode_sensitive = [layer for layer in self.policy.modules() if isinstance(layer, MODE_SENSITIVE)]
        observe = self._observe if isinstance(self.policy.normaliser, ObsNormaliser) else None
        self.start_run(Link(self._explore_arrays, observe, self.engine.ranks.all, self.discount, self.seeds))
        log_against(self.trainer, self.clock)
        self.clock.start_lap()

    def teardown(self, stage: str) -> None:
        self.engine.accelerator.close()

    def training_step(self, cycle: Cycle, batch_idx: int) -> None:
        self.recorded = {}
        self.start_cycle()
        updates: list[Metrics] = []
        with self.engine.cycle():
            for batch in cycle:
                learned = self.learn(batch)
                for metrics in [learned] if isinstance(learned, dict) else learned:
                    td_error = metrics.pop("td_error", None)
                    if cycle.prioritise is not None and td_error is not None:
                        cycle.prioritise(td_error)
                    updates.append(metrics)
                    self.clock.updates += 1
            updates.append(self._diagnostics(cycle.latest))
        self._log_cycle(mean_metrics(updates, self.engine.ranks))
        advance_global_step(self.trainer)
        self.trainer.should_stop |= self.clock.finished

    @accelerated
    def _act(self, obs: Obs) -> tuple[Tensor, dict[str, Tensor]]:
        for layer in self._mode_sensitive:
            layer.eval()
        acted = self.policy.explore(obs)
        for layer in self._mode_sensitive:
            layer.train()
        return acted

    def _explore_arrays(self, obs: Any) -> tuple[np.ndarray, dict[str, Tensor]]:
        action, notes = self.explore(to_tensors(obs, self.engine.device))
        return action.numpy(force=True), notes

    def _observe(self, obs: Obs) -> None:
        assert isinstance(self.policy.normaliser, ObsNormaliser)
        self.policy.normaliser.update(obs, self.engine.moments)

    def _diagnostics(self, batch: Any) -> Metrics:
        """What the policy's network, if it has a `diagnostics` method, says about the cycle's last batch."""
        network: Any = self.policy.network
        if batch is None or not hasattr(network, "diagnostics"):
            return {}
        with torch.no_grad(), separate_random_state(self.device):
            return network.diagnostics(self.policy.normaliser(batch.obs))

    def _log_cycle(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise RunError(f"{name} became {value} by env step {self.clock.env_steps:,}.")
        (episodes,) = self._episodes
        episodes.update(self.data.take_episodes())
        metrics = episodes.compute() | metrics
        episodes.reset()
        self.record(
            {name if "/" in name else f"train/{name}": value for name, value in metrics.items()}
            | {"updates": self.clock.updates, "time/wall_seconds": self.clock.wall_seconds}
            | {"time/steps_per_second": self.clock.lap()}
        )
