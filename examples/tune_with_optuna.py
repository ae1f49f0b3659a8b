"""Tunes PPO on CartPole with Optuna, and prunes the trials that fall behind.

python examples/tune_with_optuna.py --trials 20
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import optuna
from lightning.pytorch import Callback, LightningModule, Trainer

import lit_rl


class Prune(Callback):
    """Reports each evaluation to Optuna, and ends the run if the pruner says so."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_train_batch_end(self, trainer: Trainer, algorithm: LightningModule, *_: object) -> None:
        if (score := algorithm.recorded.get("eval/episode_return")) is not None:
            self.trial.report(score, step=algorithm.clock.env_steps)
            if self.trial.should_prune():
                raise optuna.TrialPruned


def objective(trial: optuna.Trial, folder: Path, total_steps: int) -> float:
    summary = lit_rl.fit(
        "ppo/cartpole",
        {
            "model.learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "model.gae_lambda": trial.suggest_float("gae_lambda", 0.7, 1.0),
            "model.epochs": trial.suggest_int("epochs", 2, 10),
            "trainer.enable_progress_bar": False,
        },
        total_steps=total_steps,
        eval_every=total_steps // 4,
        seed_everything=trial.number,  # so that the search does not tune to one seed's luck
        run_dir=folder / f"trial_{trial.number}",
        carbon=False,
        callbacks=[Prune(trial)],
    )
    return summary["eval_return"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune PPO on CartPole.")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--total_steps", type=float, default=20_000, help="env steps in each trial")
    options = parser.parse_args()
    Path("runs").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="optuna-", dir="runs"))
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=3))
    study.optimize(partial(objective, folder=folder, total_steps=int(options.total_steps)), options.trials)
    print(f"Best return {study.best_value:.1f}, with {study.best_params}. The runs are in {folder}.")


if __name__ == "__main__":
    main()
