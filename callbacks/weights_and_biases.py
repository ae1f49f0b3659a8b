"""Lightning's W&B logger, fitted to a run folder."""

import os
import uuid
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.fabric.loggers.logger import rank_zero_experiment
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.errors import SetupError

X_AXIS = "env_steps"


def continue_run(logger: WandbLogger, run_id: str, was_used: bool) -> None:
    """Gives any `WandbLogger` the run folder's id.

    W&B cannot resume offline: syncing a second record under one id erases the first one's history. So each
    later part of an offline run gets an id of its own, and all parts form a group.
    """
    settings = logger._wandb_init
    settings["id"] = settings["id"] or run_id
    if _is_offline(logger):
        settings["group"] = settings.get("group") or os.environ.get("WANDB_RUN_GROUP") or settings["id"]
        settings["id"] += f"-{uuid.uuid4().hex[:6]}" if was_used else ""


def _is_offline(logger: WandbLogger) -> bool:
    mode = logger._wandb_init.get("mode") or os.environ.get("WANDB_MODE")
    return logger._offline or mode in ("offline", "dryrun")


class WeightsAndBiases(WandbLogger):
    """Draws curves against env steps, sends the run's `config.yaml`, and keeps its files in the run folder.

    Lightning would start W&B before a logger can know that folder. This one starts it once set-up has
    passed, so `experiment` is None until `on_train_start`.
    """

    run_config: dict[str, Any] | None = None

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        return self._experiment

    def log_hyperparams(self, params: dict[str, object] | Namespace) -> None:
        if self._experiment is not None:  # `log_graph` sends the model's own
            super().log_hyperparams(params)

    @rank_zero_only
    def log_graph(self, model: LightningModule, input_array: object = None) -> None:
        """The one call in which Lightning shows a logger the model, and so the Trainer."""
        self._start(Path(model.trainer.default_root_dir))
        self.log_hyperparams(self.run_config or dict(model.hparams))

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._start(Path.cwd())  # only if something is logged before training starts
        prefix = self._prefix and self._prefix + self.LOGGER_JOIN_CHAR
        row = {prefix + name: value for name, value in metrics.items() if name not in (X_AXIS, "epoch")}
        self.experiment.log(row if step is None else row | {X_AXIS: step})

    def _start(self, folder: Path) -> None:
        if self._experiment is not None:
            return
        import wandb

        settings = dict(self._wandb_init)
        settings["name"] = settings["name"] or os.environ.get("WANDB_NAME") or folder.name
        if settings["dir"] in (None, "."):
            folder.mkdir(parents=True, exist_ok=True)
            settings["dir"] = self._save_dir = str(folder)
        if settings["anonymous"] is None:
            del settings["anonymous"]  # W&B warns of it even then
        if _is_offline(self):
            settings.update(mode="offline", resume=None)  # or W&B warns that it cannot resume
        try:
            self._experiment = wandb.run or wandb.init(**settings)
        except wandb.Error as error:
            raise SetupError(
                f"W&B did not start: {error} To log without it, set WANDB_MODE=offline."
            ) from error
        self._experiment.define_metric(X_AXIS)
        self._experiment.define_metric("*", step_metric=X_AXIS, step_sync=True)
