"""Saves `last.ckpt` and `best.ckpt`."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_rl.core import Count, positive, whole
from lit_rl.engine.checkpoints import read_checkpoint


class Checkpoints(Checkpoint):
    """`last.ckpt` holds all that is needed to go on. `best.ckpt`, of the best evaluation, has no replay.

    Args:
        folder: Where both are written.
        every: The env steps between saves of `last.ckpt`. It is also saved whenever training ends.
        minutes: The longest time between saves.
    """

    def __init__(self, folder: str | Path, every: Count | None = None, minutes: float = 10.0) -> None:
        self.last, self.best = Path(folder, "last.ckpt"), Path(folder, "best.ckpt")
        self.every = None if every is None else whole("checkpoint_every", every)
        self.minutes = positive("checkpoint_minutes", minutes)
        self.best_return = -math.inf

    def on_fit_start(self, trainer: Trainer, algorithm: Any) -> None:
        self.saved_at, self.saved_time = algorithm.clock.env_steps, time.monotonic()
        if self.every is not None:
            algorithm.clock.alarms.add(self.every)
        # From the file itself, which may be newer than the checkpoint that we resume from.
        if trainer.is_global_zero and algorithm.clock.env_steps and self.best.exists():
            self.best_return = read_checkpoint(self.best).get("best_return", -math.inf)
        self.best_return = algorithm.engine.ranks.gather(self.best_return)[0]

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Any, outputs: Any, cycle: Any, index: int
    ) -> None:
        self._save_if_best(trainer, algorithm)
        due = self.every is not None and algorithm.clock.passed(self.every, self.saved_at)
        in_time = algorithm.engine.ranks.all(time.monotonic() - self.saved_time < 60 * self.minutes)
        # The last cycle is saved later, once the other callbacks have finished with it.
        if (due or not in_time) and not trainer.should_stop:
            self._save_last(trainer, algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Any) -> None:
        self._save_if_best(trainer, algorithm)
        if algorithm.clock.env_steps > self.saved_at or not algorithm.engine.ranks.all(self.last.exists()):
            self._save_last(trainer, algorithm)

    def on_save_checkpoint(self, trainer: Trainer, algorithm: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["best_return"] = self.best_return

    def _save_if_best(self, trainer: Trainer, algorithm: Any) -> None:
        if (score := algorithm.recorded.get("eval/episode_return", -math.inf)) > self.best_return:
            self.best_return = score
            with algorithm.clock.paused():
                trainer.save_checkpoint(self.best, weights_only=False, storage_options={"rank_state": False})

    def _save_last(self, trainer: Trainer, algorithm: Any) -> None:
        with algorithm.clock.paused():
            for logger in trainer.loggers:
                logger.save()  # a resumed run does not log these steps again
            trainer.save_checkpoint(self.last, weights_only=False)
        self.saved_at, self.saved_time = algorithm.clock.env_steps, time.monotonic()
