import os
import random
import runpy
import signal
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch

import lit_rl
from lit_rl.errors import SetupError
from support import commands
from support.commands import Signal, assert_same_run, small, summary

EXAMPLE = Path(__file__).parents[2] / "examples" / "tune_with_optuna.py"
SMALL = dict(word.removeprefix("--").split("=", 1) for word in small("ppo/cartpole", None, 40)[2:])


def test_fit_gives_the_commands_run_and_returns_its_summary():
    commands.lit_rl(
        small("ppo/cartpole", total_steps=40, model__epochs=2, model__network__activation="torch.nn.ELU")
    )
    settings = SMALL | {"model.epochs": np.int64(2), "model.network.activation": torch.nn.ELU}
    result = lit_rl.fit("ppo/cartpole", settings, run_dir=Path("python"))
    assert_same_run("run", "python")
    assert result == summary("python") | {"run_dir": str(Path("python").absolute())}
    assert result["eval_return"] == summary("run")["eval_return"]
    assert lit_rl.fit(run_dir="python") == result  # it has finished
    assert lit_rl.fit({"total_steps": 6e1}, run_dir="python")["env_steps"] == 60


def test_the_callers_generators_and_variables_are_left_alone(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    draws, folders = [], set()
    for _ in range(2):
        folders.add(lit_rl.fit("ppo/cartpole", SMALL)["run_dir"])
        draws += [random.random(), np.random.random(), torch.rand(1).item()]
    assert (len(set(draws)), len(folders)) == (6, 2)
    assert "PL_GLOBAL_SEED" not in os.environ


def test_mistakes_and_ctrl_c_are_raised():
    with pytest.raises(SetupError, match="Did you mean 'total_steps'"):
        lit_rl.fit("ppo/cartpole", total_step=5)
    with pytest.raises(SetupError, match="one rank"):
        lit_rl.fit("ppo/cartpole", SMALL | {"trainer.devices": 2})
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            lit_rl.fit("ppo/cartpole", SMALL, run_dir="run", callbacks=[Signal(at=0, name="SIGINT")])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert summary()["env_steps"] == 20


def test_the_optuna_example_gets_a_score_and_prunes():
    objective = partial(runpy.run_path(str(EXAMPLE))["objective"], folder=Path("runs"), total_steps=1024)
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.NopPruner())
    study.optimize(objective, n_trials=1)
    study.pruner = optuna.pruners.ThresholdPruner(lower=501)  # above CartPole's best
    study.optimize(objective, n_trials=1)
    complete, pruned = study.trials
    assert complete.value == summary("runs/trial_0")["eval_return"] == complete.intermediate_values[1024]
    assert pruned.state == optuna.trial.TrialState.PRUNED
    assert max(pruned.intermediate_values) < 1024
