"""Lightning's W&B logger, fitted to a run folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from lightning.fabric.loggers.logger import rank_zero_experiment
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.errors import SetupError

X_AXIS = "env_steps"


class WeightsAndBiases(WandbLogger):
    """Draws curves against env steps, sends the run's `config.yaml`, and keeps its files in the run folder.

    Lightning would start W&B before a logger can know that folder. This one starts it once set-up has
    passed, so `experiment` is None until `on_train_start`.
    """

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        return self._experiment

    def log_hyperparams(self, params: Any) -> None:
        if self._experiment is not None:  # `log_graph` sends the model's own
            super().log_hyperparams(params)

    @rank_zero_only
    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """The one call in which Lightning shows a logger the model, and so the Trainer."""
        folder = Path(model.trainer.default_root_dir)
        self._start(folder)
        config = folder / "config.yaml"
        self.log_hyperparams(yaml.safe_load(config.read_bytes()) if config.exists() else dict(model.hparams))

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
        # W&B reads its variables once a process, and would give every later run the first one's id.
        settings["id"] = settings["id"] or os.environ.pop("WANDB_RUN_ID", None)
        if settings["dir"] in (None, "."):
            folder.mkdir(parents=True, exist_ok=True)
            settings["dir"] = self._save_dir = str(folder)
        if settings["anonymous"] is None:
            del settings["anonymous"]  # W&B warns of it even then
        if self._offline:
            settings["mode"] = "offline"
        if (settings.get("mode") or os.environ.get("WANDB_MODE")) == "offline":
            settings["resume"] = None  # or W&B warns that it cannot
        try:
            self._experiment = wandb.run or wandb.init(**settings)
        except wandb.Error as error:
            raise SetupError(
                f"W&B did not start: {error} To log without it, set WANDB_MODE=offline."
            ) from error
        self._experiment.define_metric(X_AXIS)
        self._experiment.define_metric("*", step_metric=X_AXIS, step_sync=True)
