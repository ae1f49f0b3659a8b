"""What must come before any of the user's callbacks: schedules at a cycle's start, and saving at the end."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint

from lit_rl.engine.checkpoints.rescue import Rescue
from lit_rl.engine.distribution.ranks import Ranks
from lit_rl.engine.loop_counters import log_against
from lit_rl.engine.overrides import override
from lit_rl.engine.stock_callbacks import StockCallbacks
from lit_rl.errors import EnvNotFiniteError, NotFiniteError, SetupError, innermost_cause, notices

if TYPE_CHECKING:
    from lit_rl.algorithms.base import Algorithm


@runtime_checkable
class Saver(Protocol):
    """A callback that keeps the checkpoint from which a run goes on."""

    last: Path
    saved_at: int

    def secure(self, trainer: Trainer, algorithm: Algorithm) -> None:
        """Saves now, before something that may fail."""


class Lifecycle(Callback):
    """Stands first among a Trainer's callbacks for one `fit`, and then closes `undo`."""

    def __init__(self, trainer: Trainer, ranks: Ranks, undo: ExitStack) -> None:
        self.undo, self.rescue = undo, Rescue(ranks)
        self.has_trained = False
        callbacks: list[Any] = trainer.callbacks  # type: ignore[attr-defined]
        self.savers = [each for each in callbacks if isinstance(each, Saver)]
        saving = [each for each in callbacks if isinstance(each, Checkpoint)]
        others = [each for each in callbacks if not isinstance(each, Checkpoint)]
        override(trainer, "callbacks", [self, *others, StockCallbacks(trainer, undo), *saving], undo)

    def on_train_start(self, trainer: Trainer, algorithm: Algorithm) -> None:
        log_against(trainer, algorithm.clock, self.undo)
        cycles = len(trainer.train_dataloader)  # type: ignore[arg-type]
        if (trainer.min_steps or 0) > cycles or (trainer.min_epochs or 0) > 1:
            raise SetupError(
                f"min_steps counts cycles, and the budget is one epoch of at most {cycles:,} of them, "
                "so the Trainer's minimum cannot be met. Lower it, or raise total_steps."
            )

    def on_train_batch_start(self, trainer: Trainer, algorithm: Algorithm, *_: object) -> None:
        self.has_trained = True
        algorithm.engine.rates.step_schedulers(trainer.global_step, {})  # if a checkpoint came before that
        algorithm.start_cycle()

    def on_train_batch_end(self, trainer: Trainer, algorithm: Algorithm, *_: object) -> None:
        if algorithm.clock.finished:
            self._secure(trainer, algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self._secure(trainer, algorithm)
        clock = algorithm.clock
        if clock.finished and not clock.updates and trainer.is_global_zero:
            notices.warning(
                f"The budget of {clock.total_steps:,} env steps ended before the first update, so "
                "nothing was learned. Raise total_steps, or lower learning_starts or update_every."
            )

    def teardown(self, trainer: Trainer, algorithm: Algorithm, stage: str) -> None:
        self.undo.close()

    def on_exception(self, trainer: Trainer, algorithm: Algorithm, exception: BaseException) -> None:
        with self.undo:
            path = self._where_to_save(trainer, algorithm, exception)
            if path is None:
                return
            try:
                for logger in trainer.loggers:
                    with suppress(Exception):  # it may be what has failed
                        logger.save()
                path = self.rescue.save(trainer, path)
            except NotFiniteError:
                return
            except Exception as error:
                notices.warning(f"The run could not be saved as it failed: {innermost_cause(error)}")
                return
            if trainer.is_global_zero:
                notices.warning(
                    f"The run has failed, and is saved at env step {algorithm.clock.env_steps:,} in {path}."
                )

    def _secure(self, trainer: Trainer, algorithm: Algorithm) -> None:
        for saver in self.savers:
            saver.secure(trainer, algorithm)

    def _where_to_save(self, trainer: Trainer, algorithm: Algorithm, exception: BaseException) -> Path | None:
        clock = algorithm.clock
        is_unsound = isinstance(exception, NotFiniteError) and not isinstance(exception, EnvNotFiniteError)
        is_refusal = isinstance(exception, SetupError) and not clock.updates
        if (
            not (self.has_trained and clock.env_steps)
            or is_unsound
            or is_refusal
            or isinstance(exception, KeyboardInterrupt)
        ):
            return None
        for saver in self.savers:
            if saver.saved_at == clock.env_steps and not algorithm.is_in_cycle:
                return None
            # A policy that is on its way to diverging can be what made the env overflow.
            in_doubt = isinstance(exception, EnvNotFiniteError) and saver.last.exists()
            return saver.last.with_name("failed.ckpt") if in_doubt else saver.last
        for each in trainer.checkpoint_callbacks:
            if isinstance(each, ModelCheckpoint) and each.dirpath and "://" not in str(each.dirpath):
                return Path(each.dirpath, "last-failed.ckpt")  # a name that `ckpt_path="last"` finds
        return None
