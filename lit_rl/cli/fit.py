"""`lit-rl fit`: the same command starts a run or carries it on, in one process or many."""

import errno
import logging
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import WandbLogger

from lit_rl.callbacks import Carbon, Checkpoints, Evaluation, Progress, StopOnSignal, Summary
from lit_rl.callbacks.loggers import MetricsFile, TensorBoardEvents
from lit_rl.cli.layout import as_list, lay_out
from lit_rl.cli.plan import Plan, agree_on_plan
from lit_rl.cli.requeue import requeue_if_wanted
from lit_rl.cli.run_folder import RunFolder
from lit_rl.cli.settings import FitCLI, complete_arguments
from lit_rl.engine.files import replace_text
from lit_rl.engine.launchers import detect_launch
from lit_rl.engine.strategy import ensure_replicated
from lit_rl.errors import RunError, SetupError, notices

# Advice on things that we have dealt with, or that the user has chosen.
EXPECTED_WARNINGS = (
    r".*The `srun` command is available",
    r".*You're resuming from a checkpoint that ended",
    r".*isinstance\(treespec, LeafSpec\)",
    r".*The environment .* is out of date",
    r".*No device id is provided",
)
LAYOUT = ("accelerator", "strategy", "devices", "num_nodes", "plugins")


class SaveConfig(Callback):
    """Writes `config.yaml` only once set-up has passed, so that a mistake does not claim the folder."""

    def __init__(self, plan: Plan, config: str) -> None:
        self.plan, self.config = plan, config

    def on_fit_start(self, trainer: Trainer, algorithm: Any) -> None:
        if trainer.is_global_zero:
            replace_text(self.plan.folder.config, self.config)
            resuming = f", from env step {self.plan.env_steps:,}" if self.plan.checkpoint else ""
            print(f"Training in {self.plan.folder.path}{resuming}", flush=True)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    env_steps: int
    is_rank_zero: bool
    had_finished: bool = False
    stopped_by: signal.Signals | None = None


def run(arguments: list[str]) -> None:
    outcome = train(arguments)
    path, env_steps = outcome.folder.path, outcome.env_steps
    if outcome.had_finished and outcome.is_rank_zero:
        print(f"{path} has finished its {env_steps:,} env steps. Raise --total_steps to go on.")
    if outcome.stopped_by is not None and outcome.is_rank_zero:
        notices.warning(
            f"Stopped by {outcome.stopped_by.name} and saved at env step {env_steps:,}. "
            f"Carry on with: lit-rl fit --run_dir {shlex.quote(str(path))}"
        )
        requeue_if_wanted(outcome.stopped_by)
        sys.exit(128 + outcome.stopped_by)


def train(arguments: list[str], callbacks: Sequence[Callback] = (), one_process: bool = False) -> Outcome:
    with quietly(), ExitStack() as cleanup:
        cli = FitCLI(complete_arguments(arguments))
        settings, launch, stopper = cli.build(), detect_launch(), StopOnSignal()
        lay_out(settings, launch)
        layout = _trainer({name: settings[name] for name in LAYOUT} | {"logger": False})
        if one_process and layout.world_size > 1:  # Lightning would run the caller's whole script again
            raise SetupError("lit_rl.fit trains on one rank. For several, use `lit-rl fit` or a Trainer.")
        if not dist.is_initialized():  # a group that the caller made is the caller's
            cleanup.callback(lambda: dist.is_initialized() and dist.destroy_process_group())
        plan = agree_on_plan(cli, layout, launch is not None, cleanup)
        if plan.finished:
            return Outcome(plan.folder, plan.env_steps, layout.is_global_zero, had_finished=True)
        settings["default_root_dir"] = plan.folder.path
        settings["logger"] = _loggers(settings["logger"], plan, layout.is_global_zero, cleanup)
        settings["callbacks"] = [*as_list(settings["callbacks"]), *callbacks]
        settings["callbacks"] = _callbacks(cli, settings, plan, stopper)
        trainer = _trainer(settings)
        _fit(trainer, cli, plan)
    return Outcome(
        plan.folder, cli.model.clock.env_steps, trainer.is_global_zero, stopped_by=stopper.received
    )


def _fit(trainer: Trainer, cli: FitCLI, plan: Plan) -> None:
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=plan.checkpoint)
    except MisconfigurationException as error:
        raise SetupError(str(error)) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"Could not write in {plan.folder.path}: {error}. Its last checkpoint is whole."
        ) from error


def _trainer(settings: dict[str, Any]) -> Trainer:
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise SetupError(str(error)) from error
    ensure_replicated(trainer)
    return trainer


def _callbacks(cli: FitCLI, settings: dict[str, Any], plan: Plan, stopper: StopOnSignal) -> list[Callback]:
    """The user's come after evaluation, so that they can read it. One of our classes replaces ours."""
    config, folder, given = cli.config, plan.folder, as_list(settings["callbacks"])

    def wanted(kind: type, enabled: Any = True) -> bool:
        return bool(enabled) and not any(isinstance(callback, kind) for callback in given)

    callbacks: list[Callback] = [SaveConfig(plan, cli.dump()), stopper]
    if wanted(Evaluation, config.eval_episodes):
        callbacks.append(Evaluation(config.eval_every, config.eval_episodes))
    if wanted(Carbon, config.carbon):
        callbacks.append(Carbon(config.country))
    callbacks += [*given, Summary(folder.summary)]
    if wanted(ProgressBar, settings["enable_progress_bar"] is not False):
        callbacks.append(Progress())
    if wanted(Checkpoints, settings["enable_checkpointing"] is not False):
        callbacks.append(Checkpoints(folder.checkpoints, config.checkpoint_every, config.checkpoint_minutes))
    return callbacks


def _loggers(given: Any, plan: Plan, is_rank_zero: bool, cleanup: ExitStack) -> list[Any]:
    """`metrics.csv` always; TensorBoard events unless the logger is `false`; then the user's."""
    loggers: list[Any] = [MetricsFile(plan.folder.path, plan.env_steps)]
    if given is not False:
        loggers.append(TensorBoardEvents(plan.folder.path, plan.env_steps))
    if is_rank_zero and any(isinstance(logger, WandbLogger) for logger in as_list(given)):
        import wandb

        os.environ["WANDB_RUN_ID"] = plan.folder.wandb_id()
        cleanup.callback(wandb.finish)
    return loggers + as_list(given)


@contextmanager
def quietly() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as restore:
        for logger in map(logging.getLogger, ("lightning", "lightning.pytorch", "lightning.fabric")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"lightning\.")
        yield
