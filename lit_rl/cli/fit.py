"""`lit-rl fit`: the same command starts a run or carries it on, in one process or many."""

import errno
import logging
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch.distributed as dist
import yaml
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import WandbLogger
from tqdm import tqdm

from lit_rl.analysis.text import printable
from lit_rl.callbacks import Carbon, Checkpoints, Evaluation, Progress, StopOnSignal, Summary
from lit_rl.callbacks.loggers import MetricsFile, TensorBoardEvents
from lit_rl.callbacks.weights_and_biases import WeightsAndBiases, continue_run
from lit_rl.cli.devices import choose_accelerator
from lit_rl.cli.layout import as_list, lay_out
from lit_rl.cli.plan import Plan, agree_on_plan
from lit_rl.cli.requeue import requeue_if_wanted
from lit_rl.cli.run_folder import RunFolder
from lit_rl.cli.settings import FitCLI, complete_arguments, config_from_a_run
from lit_rl.core import Experience
from lit_rl.core.foreign_code import distrusting
from lit_rl.engine.checkpoints.files import read_checkpoint
from lit_rl.engine.distribution.launchers import detect_launch
from lit_rl.engine.distribution.strategy import replicate
from lit_rl.envs.factories import Factory
from lit_rl.errors import RunError, SetupError, notices
from lit_rl.tuning.allocator import keep_freed_memory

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
        self.plan, self.config, self.is_written = plan, config, False

    def on_train_batch_start(self, trainer: Trainer, algorithm: Any, *_: Any) -> None:
        if trainer.is_global_zero and not self.is_written:
            self.is_written = True
            self.plan.folder.write_config(self.config)
            resuming = f", from env step {self.plan.env_steps:,}" if self.plan.checkpoint else ""
            line = f"Training in {self.plan.folder.path}{resuming}: {algorithm.describe_run()}"
            tqdm.write(printable(line))
            sys.stdout.flush()


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    env_steps: int
    is_rank_zero: bool
    had_finished: bool = False
    stopped_by: signal.Signals | None = None


def run(arguments: list[str]) -> None:
    keep_freed_memory()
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


def train(
    arguments: list[str],
    callbacks: Sequence[Callback] = (),
    one_process: bool = False,
    env_factory: Factory | None = None,
) -> Outcome:
    with quietly(), _reporting_a_full_disk(), ExitStack() as cleanup:
        arguments = complete_arguments(arguments)
        cleanup.enter_context(distrusting(config_from_a_run(arguments)))
        cli = FitCLI(arguments, env_factory)
        settings, launch, stopper = cli.build(), detect_launch(), StopOnSignal()
        settings["accelerator"] = choose_accelerator(cli, is_launched=launch is not None)
        lay_out(settings, launch)
        layout = _trainer({name: settings[name] for name in LAYOUT} | {"logger": False})
        if one_process and layout.world_size > 1:  # Lightning would run the caller's whole script again
            raise SetupError("lit_rl.fit trains on one rank. For several, use `lit-rl fit` or a Trainer.")
        if not dist.is_initialized():  # a group that the caller made is the caller's
            cleanup.callback(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        plan = agree_on_plan(cli, layout, launch is not None, cleanup)
        if plan.finished:
            return Outcome(plan.folder, plan.env_steps, layout.is_global_zero, had_finished=True)
        settings["default_root_dir"] = plan.folder.path
        settings["logger"] = _loggers(settings["logger"], cli, plan, layout.is_global_zero, cleanup)
        settings["callbacks"] = [*as_list(settings["callbacks"]), *callbacks]
        settings["callbacks"] = _callbacks(cli, settings, plan, stopper)
        trainer = _trainer(settings)
        _fit(trainer, cli, plan)
    return Outcome(
        plan.folder, cli.model.clock.env_steps, trainer.is_global_zero, stopped_by=stopper.received
    )


def _fit(trainer: Trainer, cli: FitCLI, plan: Plan) -> None:
    if plan.checkpoint is not None:
        cli.model.keeps_own_seed = True
        if isinstance(cli.datamodule, Experience):  # before it opens an env that the run did not have
            cli.datamodule.take_up(read_checkpoint(Path(plan.checkpoint))["lit_rl"])
    elif cli.config.init_from:
        cli.model.init_from(cli.config.init_from)
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=plan.checkpoint)
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning's answer to a second Ctrl-C
            raise stop.__context__ from None
        raise
    except MisconfigurationException as error:
        raise SetupError(str(error)) from error


def _trainer(settings: dict[str, Any]) -> Trainer:
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise SetupError(str(error)) from error
    replicate(trainer, ExitStack())  # for good: it is ours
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


def _loggers(given: Any, cli: FitCLI, plan: Plan, is_rank_zero: bool, cleanup: ExitStack) -> list[Any]:
    """`metrics.csv` always; TensorBoard events unless the logger is `false`; then the user's."""
    loggers: list[Any] = [MetricsFile(plan.folder.path, plan.env_steps)]
    if given is not False:
        loggers.append(TensorBoardEvents(plan.folder.path, plan.env_steps))
    for logger in as_list(given):
        if is_rank_zero and isinstance(logger, WandbLogger):
            import wandb

            continue_run(logger, *plan.folder.wandb_id())
            cleanup.callback(wandb.finish)
        if isinstance(logger, WeightsAndBiases):
            logger.run_config = yaml.safe_load(cli.dump())
    return loggers + as_list(given)


@contextmanager
def _reporting_a_full_disk() -> Iterator[None]:
    """Also for TensorBoard's writer, which fails on a thread of its own and again when it is next used."""

    def is_full(error: BaseException | None) -> bool:
        return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

    report = threading.excepthook
    threading.excepthook = lambda failure: None if is_full(failure.exc_value) else report(failure)
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
        raise RunError(
            f"Could not write in the run folder: {error}. Any last checkpoint is whole."
        ) from error
    finally:
        threading.excepthook = report


@contextmanager
def quietly() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as restore:
        levels = dict.fromkeys(("lightning", "lightning.pytorch", "lightning.fabric"), logging.WARNING)
        # The launcher names a rank that has died, and then kills this one, perhaps before it can say so.
        levels["lightning.fabric.strategies.launchers.subprocess_script"] = logging.INFO
        for name, level in levels.items():
            restore.callback((logger := logging.getLogger(name)).setLevel, logger.level)
            logger.setLevel(level)
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"lightning\.")
        yield
