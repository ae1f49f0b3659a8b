"""The part of an algorithm that Lightning drives: set-up, a cycle for each batch, and logging."""

import inspect
import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch.optim import Optimizer

from lit_rl.algorithms.lifecycle import Lifecycle
from lit_rl.algorithms.resumable import Resumable
from lit_rl.algorithms.statistics import EpisodeStatistics, PackedMetrics, mean_metrics
from lit_rl.core import Cycle, Experience, Resources, Seeds, one_of
from lit_rl.core.descriptions import is_stock
from lit_rl.engine import CompileMode, Engine
from lit_rl.engine.distribution.ranks import Ranks
from lit_rl.engine.loop_counters import advance_global_step
from lit_rl.engine.overrides import override
from lit_rl.engine.preparation import prepare_trainer
from lit_rl.engine.rates import Rates, Schedule
from lit_rl.errors import NotFiniteError, RunError, SetupError
from lit_rl.networks.modes import layers_with_statistics


class TrainingLoop(Resumable):
    """`learns_from` is the type of batch that the datamodule must give."""

    learns_from: type
    ranks: Ranks

    def __init__(self, compile: CompileMode, tf32: bool | None, cuda_graphs: CompileMode) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.compile_mode: CompileMode = one_of("compile", compile, ("auto", True, False))
        self.tf32 = tf32
        self.cuda_graphs: CompileMode = one_of("cuda_graphs", cuda_graphs, ("auto", True, False))
        self.cycle_metrics: list[PackedMetrics] = []

    def optimizers_and_schedules(self) -> tuple[list[Optimizer], list[Schedule]]:
        raise NotImplementedError

    def learn_from_cycle(self, cycle: Cycle) -> None:
        """Does the cycle's work, and adds its metrics to `cycle_metrics`."""
        raise NotImplementedError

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
        undo = ExitStack()
        try:
            ranks, float_type = prepare_trainer(self.trainer, self.tf32, undo)
            self.resources = Resources(ranks.device, float_type, ranks.cores, ranks.size, ranks.on_node)
            self.ranks = ranks
            self.begin_run(data, Seeds(ranks.gather(torch.initial_seed())[0], ranks.rank))
            self.engine = Engine(self, self.compile_mode, self.clock, ranks, self.cuda_graphs)
            once = undo.enter_context(ExitStack())
            override(self, "configure_optimizers", partial(self._configure_for_lightning, once), once)
            Lifecycle(self.trainer, ranks, undo)  # which keeps `undo` open until `fit` ends
        except BaseException:
            undo.close()
            raise

    def on_train_start(self) -> None:
        self._episodes = [EpisodeStatistics(self.engine.ranks)]  # in a list, to keep it out of the networks
        self._norms = layers_with_statistics(self)
        self.start_run()
        self.engine.compiler.guards_each_call = not (self.data.is_stock and _is_all_stock(self))
        rank_zero_info(self.describe_run())
        self.clock.start_lap()

    def describe_run(self) -> str:
        return (
            f"{self.data.describe_task()}, on {'the GPU' if self.engine.device.type == 'cuda' else 'the CPU'}"
        )

    def on_fit_end(self) -> None:
        if self.clock.failure is not None:
            raise RunError(
                f"{self.clock.failure.strip()}\nTraining stopped at env step {self.clock.env_steps:,}."
            )

    def training_step(self, cycle: Cycle, batch_idx: int) -> None:
        self.recorded = {}
        self.is_in_cycle = True
        self.cycle_metrics.clear()
        try:
            with self.engine.cycle():
                self.learn_from_cycle(cycle)
        except NotFiniteError as error:
            self._require_finite_losses(mean_metrics(self.cycle_metrics))  # if there is one, it came first
            raise type(error)(f"{error} at env step {self.clock.env_steps:,}.") from None
        self.engine.share_statistics(self._norms)
        metrics = mean_metrics(self.cycle_metrics, self.engine.ranks)
        advance_global_step(self.trainer)
        self.is_in_cycle = False
        self._log_cycle(metrics)
        self.clock.interrupted |= self.clock.failure is not None
        self.trainer.should_stop |= self.clock.finished or self.clock.interrupted

    def _configure_for_lightning(self, undo_override: ExitStack) -> Any:
        """Stands in for `configure_optimizers` once: Lightning would drop a scheduler's `monitor`."""
        undo_override.close()
        optimizers, schedules = self.optimizers_and_schedules()
        self.adopt_rates(Rates(optimizers, schedules))
        return optimizers, [
            {"scheduler": each.scheduler, "name": each.name, "interval": "step"} for each in schedules
        ]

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


def _is_all_stock(algorithm: TrainingLoop) -> bool:
    """Whether none of the user's code can run within a cycle, and change what a graph has assumed."""
    trainer: Any = algorithm.trainer
    parts = [*algorithm.modules(), *trainer.optimizers, *trainer.callbacks]
    is_patched = any(inspect.isfunction(value) for value in vars(algorithm).values())
    return not is_patched and all(map(is_stock, parts))
