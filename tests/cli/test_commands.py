import json
import signal
import socket
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import yaml

from lit_rl.cli.recipes import bundled
from lit_rl.cli.settings import FitCLI, complete_arguments
from support.commands import (
    LIT_RL,
    RECIPES,
    assert_same_run,
    checkpoint,
    finish,
    lit_rl,
    rows,
    small,
    start,
    summary,
)

DEFAULT_RUN = """
    import sys

    def refuse(event, arguments):
        if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
            print("NETWORK", event, arguments, flush=True)
            raise OSError(event)

    sys.addaudithook(refuse)
    from lit_rl.cli.main import main

    main()
"""


def test_a_default_run_solves_cartpole_quietly_and_opens_no_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        # Settings that would make even CodeCarbon's offline tracker upload.
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        uploads = {
            "CODECARBON_EMISSIONS_ENDPOINT": url,
            "CODECARBON_API_ENDPOINT": url,
            "CODECARBON_SAVE_TO_API": "true",
        }
        command = [sys.executable, "-c", textwrap.dedent(DEFAULT_RUN), "fit", "--config", "ppo/cartpole"]
        code, output = finish(start(command, CXX="no-such-compiler", **uploads))
    assert code == 0, output
    lines = [line for line in output.replace(" left", " left\n").splitlines() if line.strip()]
    assert [line.split()[0] for line in lines if not line.endswith(" left")] == ["Running", "Training"], (
        output
    )
    assert "100k/100k steps, return" in lines[-1]

    (run,) = Path("runs").iterdir()
    assert [path.name for path in Path().iterdir()] == ["runs"]
    result, logged = summary(run), rows(run)
    assert result["eval_return"] == logged[-1]["eval/episode_return"] >= 475
    assert (result["env_steps"], result["world_size"], result["compile_seconds"]) == (100_000, 1, 0)
    assert min(result[name] for name in ("updates", "wall_seconds", "steps_per_second", "energy_kwh")) > 0
    assert result["emissions_kg"] == pytest.approx(0.475 * result["energy_kwh"])
    assert result["energy_is_estimate"]
    assert result["versions"]["torch"].startswith(torch.__version__.split("+")[0])
    assert checkpoint(run, "best")["best_return"] == max(row.get("eval/episode_return", 0) for row in logged)
    assert list(run.glob("events.out.tfevents.*"))


def test_help_and_recipes_answer_without_torch():
    for arguments in (["--help"], ["evaluate", "--help"], ["export", "--help"], ["recipes"]):
        code, output = finish(start([sys.executable, "-X", "importtime", *LIT_RL[1:], *arguments]))
        assert code == 0
        assert "| torch" not in output.replace("  ", "")
    assert [line.split()[0] for line in output.splitlines() if not line.startswith("import time")] == RECIPES


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_builds_as_it_is(recipe, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["lit-rl"])
    cli = FitCLI(complete_arguments(["--config", recipe]))
    cli.build()
    algorithm = cli.model.arguments.get("algorithm", cli.model)  # a Team holds one
    assert type(algorithm).__name__.lower() == recipe.split("/")[0]
    assert cli.datamodule.total_steps == yaml.safe_load(bundled()[recipe].read_text())["total_steps"]


@pytest.mark.parametrize(
    ("recipe", "env_id"),
    [
        ("ppo/atari", "Pong-v5"),
        ("dqn/atari", "Pong-v5"),
        ("ppo/atari", "Pendulum-v1"),
        ("ppo/cartpole", "Blackjack-v1"),
        ("td3/spiking_mujoco", "Hopper-v4"),
        ("sac/mujoco", "Acrobot-v1"),
    ],
)
def test_changing_the_env_id_is_enough(recipe, env_id):
    assert (
        lit_rl(small(recipe, total_steps=60, eval_episodes=0, data__env_id=env_id, data__env_kwargs=None))
        == 0
    )
    assert summary()["updates"] > 0


def test_the_saved_config_and_the_printed_one_repeat_the_run(capsys):
    lit_rl([*small("npg/kfac", None), "--print_config"])
    Path("printed.yml").write_text(capsys.readouterr().out)
    lit_rl(small("npg/kfac"))
    for name, config in {"saved": "run/config.yaml", "printed": "printed.yml"}.items():
        assert lit_rl(["fit", "--config", config, "--run_dir", name]) == 0
        assert_same_run("run", name)


def test_a_config_as_people_save_it_gives_the_same_run():
    lit_rl(small("ppo/cartpole", model__normalise_obs=True))
    text = Path("run/config.yaml").read_text().replace("total_steps: 240", "total_steps: 2.4e2")
    Path("mön config.yml").write_bytes(text.replace("true", "True").replace("\n", "\r\n").encode("utf-8-sig"))
    Path("config.json").write_text(
        json.dumps(yaml.safe_load(Path("run/config.yaml").read_text()), indent="\t")
    )
    for config in ("mön config.yml", "config.json"):
        assert lit_rl(["fit", "-c", config, "--run_dir", f"run of {config}"]) == 0
        assert_same_run("run", f"run of {config}")


def test_evaluate_needs_only_the_checkpoint_and_repeats_the_runs_evaluation(capsys):
    flags = {
        "data__env_id": "support.envs:Match-v0",
        "data__env_kwargs": {"obs": "nested", "actions": "continuous"},
    }
    lit_rl(small("td3/spiking_pendulum", eval_episodes=20, **flags))
    Path("run/checkpoints/last.ckpt").rename("alone.ckpt")
    capsys.readouterr()
    assert lit_rl(["evaluate", "alone.ckpt", "--episodes", "20", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert len(result["returns"]) == 20
    assert result["return_mean"] == summary()["eval_return"]
    assert result["return_std"] > 0
    assert 0 < result["info_mean"]["cue"] < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config ppo/cartpol", "Did you mean 'ppo/cartpole'?"),
        ("--config ppo/cartpole --data.env_id CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("--config td3/pendulum --data.env_id CartPole-v1", "TD3 needs bounded continuous actions"),
        ("--config dqn/cartpole --data.env_id Pendulum-v1", "DQN needs discrete actions"),
        ("--config dqn/atari --data.capacity 1e9", "1,000,000,000 transitions needs"),
        ("--config ppo/cartpole --total_steps 1.5", "total_steps must be a whole number"),
        ("--config ppo/cartpole --model.discount 1.5", "discount must be between 0 and 1"),
        ("--config ppo/cartpole --model.epoch 3", "epoch"),
        ("--config ppo/cartpole --compile maybe", "compile"),
        ("--config ppo/cartpole --country France", "three-letter ISO code"),
        ("--config ppo/cartpole --seed_everything -1", "seed"),
        ("--config ppo/cartpole --trainer.gradient_clip_val 1", "max_grad_norm"),
        ("--config npg/kfac --model.policy_optimizer.max_kl 0", "max_kl"),
        ("--config empty.yaml", "empty.yaml holds no settings"),
        ("--config wide.yaml", "wide.yaml cannot be read as UTF-8"),
        ("--config ppo/cartpole --ckpt_path empty.yaml", "empty.yaml is cut short"),
        ("", "Give a recipe"),
    ],
)
def test_a_mistake_gets_one_plain_message_and_leaves_nothing(arguments, message, capsys):
    Path("empty.yaml").touch()
    Path("wide.yaml").write_text("total_steps: 5", encoding="utf-16")
    assert lit_rl(["fit", *arguments.split(), "--run_dir=run"]) == 2
    printed = capsys.readouterr()
    assert printed.err.startswith("lit-rl: ")
    assert message in printed.err
    assert "usage" not in printed.err
    assert not Path("run").exists()


def test_a_users_own_callback_module_is_found_and_logs_against_env_steps():
    source = """
        from lightning.pytorch import Callback

        class Mine(Callback):
            def on_train_batch_end(self, trainer, module, *_):
                module.log("mine/steps", float(module.clock.env_steps))
    """
    Path("my_callbacks.py").write_text(textwrap.dedent(source))
    handler = signal.getsignal(signal.SIGINT)
    assert lit_rl([*small("ppo/cartpole"), "--trainer.callbacks+=my_callbacks.Mine"]) == 0
    assert [(row["env_steps"], row["mine/steps"]) for row in rows()] == [
        (step, step) for step in range(20, 241, 20)
    ]
    assert signal.getsignal(signal.SIGINT) is handler
