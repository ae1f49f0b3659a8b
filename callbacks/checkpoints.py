"""Saves `last.ckpt` and `best.ckpt`."""

import math
import time
from itertools import count
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_rl.algorithms import Algorithm
from lit_rl.core import Count, Cycle, SavedState, positive, whole
from lit_rl.core.descriptions import is_stock
from lit_rl.engine.checkpoints.files import rank_folder, read_checkpoint
from lit_rl.errors import notices

SCORE = "eval/episode_return"
TIE = 1e-9  # what rounding leaves of rewards that cancel out


class Checkpoints(Checkpoint):
    """`last.ckpt` holds all that is needed to go on. `best.ckpt`, of the best evaluation, has no replay.

    Args:
        folder: Where both are written.
        every: The env steps between saves of `last.ckpt`. It is also saved whenever training ends or fails.
        minutes: The longest time between saves.
    """

    def __init__(self, folder: str | Path, every: Count | None = None, minutes: float = 10.0) -> None:
        self.last, self.best = Path(folder, "last.ckpt"), Path(folder, "best.ckpt")
        self.every = None if every is None else whole("checkpoint_every", every)
        self.minutes = positive("checkpoint_minutes", minutes)
        self.best_return, self.saved_at = -math.inf, 0

    def on_fit_start(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self.saved_at, self.saved_time = algorithm.clock.env_steps, time.monotonic()
        self.best_return, self.best_at, self.is_provisional = -math.inf, -1, False
        if self.every is not None:
            algorithm.clock.alarms.add(self.every)
        if trainer.is_global_zero:
            self._look_at_earlier_files(trainer, algorithm)
        self.best_return = algorithm.engine.ranks.gather(self.best_return)[0]

    def secure(self, trainer: Trainer, algorithm: Algorithm) -> None:
        """Saves before something that may fail. What callbacks then make of the cycle is added afterwards."""
        if algorithm.clock.env_steps > self.saved_at:
            self._save_last(trainer, algorithm)
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            self.is_provisional = bool(trainer.lr_scheduler_configs) or any(
                each.state_dict() or not is_stock(each) for each in callbacks
            )

    def on_train_batch_start(self, trainer: Trainer, algorithm: Algorithm, cycle: Cycle, index: int) -> None:
        self._save_if_best(trainer, algorithm)  # by an evaluation that a resumed run owed

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Algorithm, outputs: object, cycle: Cycle, index: int
    ) -> None:
        self._save_if_best(trainer, algorithm)
        due = self.every is not None and algorithm.clock.passed(self.every, self.saved_at)
        in_time = algorithm.engine.ranks.all(time.monotonic() - self.saved_time < 60 * self.minutes)
        # The last cycle is saved as training ends.
        if (due or self.is_provisional or not in_time) and not trainer.should_stop:
            self._save_last(trainer, algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self._save_if_best(trainer, algorithm)
        if (
            self.is_provisional
            or SCORE in algorithm.recorded
            or not algorithm.engine.ranks.all(self.last.exists())
        ):
            self._save_last(trainer, algorithm)

    def on_save_checkpoint(self, trainer: Trainer, algorithm: Algorithm, checkpoint: SavedState) -> None:
        checkpoint["best_return"] = self.best_return

    def _look_at_earlier_files(self, trainer: Trainer, algorithm: Algorithm) -> None:
        """Another run's are moved aside. This one's `best.ckpt` counts, though newer than `last.ckpt`."""
        best = read_checkpoint(self.best) if self.best.exists() else None
        is_ours = best is None or (best["lit_rl"]["seed"], best["lit_rl"]["env"]["env_id"]) == (
            algorithm.seeds.run,
            algorithm.data.describe_env()["env_id"],
        )
        if (self.last.exists() and trainer.ckpt_path is None) or not is_ours:
            folders = (self.last.with_name(f"earlier-{number}") for number in count(1))
            (aside := next(folder for folder in folders if not folder.exists())).mkdir()
            for path in (self.best, self.last, rank_folder(self.last)):
                if path.exists():
                    path.rename(aside / path.name)
            notices.warning(f"The checkpoints of an earlier run have moved to {aside}.")
        elif best is not None:
            self.best_return = best.get("best_return", -math.inf)
            if not algorithm.clock.env_steps:
                notices.warning(
                    f"{self.best}, with a return of {self.best_return:.4g}, stays until it is matched."
                )

    def _save_if_best(self, trainer: Trainer, algorithm: Algorithm) -> None:
        """Of equal scores the later one wins: where a team's rewards cancel out, all scores are equal."""
        score, clock = algorithm.recorded.get(SCORE, math.nan), algorithm.clock
        if score >= self.best_return - TIE and clock.env_steps != self.best_at:
            self.best_return, self.best_at = score, clock.env_steps
            with clock.paused():
                trainer.save_checkpoint(self.best, weights_only=False, storage_options={"rank_state": False})

    def _save_last(self, trainer: Trainer, algorithm: Algorithm) -> None:
        rank_state = "unchanged" if algorithm.clock.env_steps == self.saved_at else True
        with algorithm.clock.paused():
            for logger in trainer.loggers:
                logger.save()  # a resumed run does not log these steps again
            trainer.save_checkpoint(self.last, weights_only=False, storage_options={"rank_state": rank_state})
        self.saved_at, self.saved_time, self.is_provisional = (
            algorithm.clock.env_steps,
            time.monotonic(),
            False,
        )
