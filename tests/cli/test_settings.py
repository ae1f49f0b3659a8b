"""Settings as people type and mistype them."""

from pathlib import Path

import pytest
import torch

from lit_rl.cli.settings import FitCLI, complete_arguments
from support.commands import checkpoint, lit_rl, small


def parsed(arguments):
    return FitCLI(complete_arguments(["--config=sac/pendulum", *arguments.split()])).dump()


def test_any_count_may_be_written_as_people_write_numbers():
    clean = parsed(
        "--data.batch_size=1000 --data.num_envs=10 --model.critics.hidden=[100,20] --eval_episodes=20 "
        "--trainer.max_steps=1000000 --model.normalise_obs=true"
    )
    assert clean == parsed(
        "--data.batch_size=1_000 --data.num_envs=1e1 --model.critics.hidden=[1e2,20.0] --eval_episodes=2E1 "
        "--trainer.max_steps=1e6 --model.normalise_obs=True"
    )
    Path("my.yml").write_text(
        "data: {init_args: {batch_size: 1e3, num_envs: 1_0}}\neval_episodes: 2e1\n"
        "trainer: {max_steps: 1_000_000}\n"
        "model: {init_args: {normalise_obs: True, critics: {init_args: {hidden: [1e2, 2e1]}}}}"
    )
    Path("my.json").write_text(
        '{"data": {"init_args": {"batch_size": 1e3, "num_envs": 10.0}}, "eval_episodes": 20}', "utf-8-sig"
    )
    assert clean == parsed("--config my.yml") == parsed("--config my.yml --config my.json")


def message_of(arguments, capsys):
    capsys.readouterr()
    assert lit_rl(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert len(line) < 250
    return line.removeprefix("lit-rl: ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--totl_steps 3", "There is no setting totl_steps. Did you mean 'total_steps'?"),
        ("--seed 3", "There is no setting seed. Did you mean 'seed_everything'?"),
        ("--num_envs 3", "There is no setting num_envs. Did you mean 'data.num_envs'?"),
        ("--trainer.devics 2", "There is no setting trainer.devics. Did you mean 'devices'?"),
        ("--model.critics.hiden [3]", "There is no setting model.critics.hiden. Did you mean 'hidden'?"),
        ("--model SACC", "model: there is no class 'SACC'. Did you mean 'SAC'?"),
        ("--model.critics Critcs", "Did you mean 'lit_rl.networks.Critics'?"),
        ("--model.critics.activation torch.nn.Relu", "torch.nn has no 'Relu'. Did you mean 'ReLU'?"),
        ("--model torch.nn.Linear", "model must name a subclass of Algorithm"),
        ("--data.batch_size 1.5", "data.batch_size must be a whole number, not '1.5'."),
        ("--data.backend envpol", "not 'envpol'. Did you mean 'envpool'?"),
        ("--total_steps lots", "total_steps must be a number, not 'lots'."),
        ("--data.prioritised.alpha -1", "alpha must be"),
        ("--eval_episodes -1", "eval_episodes must be a whole number of at least 0, not -1."),
    ],
)
def test_a_mistyped_flag_gets_one_line(flags, message, capsys):
    assert message in message_of(["fit", "--config=sac/pendulum", *flags.split()], capsys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle: {class_path: SAC}", ": There is no setting modle. Did you mean 'model'?"),
        ("data: {init_args: {prioritised: {alpa: 1}}}", "data.prioritised.alpa. Did you mean 'alpha'?"),
        ("model: {class_path: lit_rl.algorithms.TD4}", "has no 'TD4'. Did you mean 'TD3'?"),
        ("model: {init_args: {discount: high}}", ": model.discount must be a number, not 'high'."),
        ("model: {init_args: {discount: }}", ": model.discount must be a number, not 'null'."),
        ("total_steps:\ncarbon: true", ": total_steps must be a number, not 'null'."),
        ("trainer: 4", ": trainer must be a mapping"),
        ("carbon: true\n\tcompile: false", "on line 2."),
        ("# nothing", " holds no settings."),
    ],
)
def test_a_mistake_in_a_config_names_the_file(text, message, capsys):
    Path("my.yaml").write_text(text)
    said = message_of(["fit", "--config=sac/pendulum", "--config=my.yaml"], capsys)
    assert said.startswith("my.yaml")
    assert message in said


@pytest.mark.parametrize(
    ("recipe", "setting", "part"),
    [("sac/pendulum", "critics", "critics"), ("ppo/cartpole", "network", "policy")],
)
def test_a_network_without_parameters_gets_one_line(recipe, setting, part, capsys):
    said = message_of([*small(recipe), f"--model.{setting}=torch.nn.ReLU"], capsys)
    assert said == f"ReLU has no parameters to learn, so it cannot be the {part}."


def test_a_misspelt_command_or_an_overlay_alone_gets_advice(capsys):
    assert "Did you mean 'sweep'?" in message_of(["swep"], capsys)
    assert "Give a recipe" in message_of(["fit", "--config=amp"], capsys)


def test_a_cut_short_foreign_or_newer_checkpoint_is_named(capsys):
    lit_rl(small("ppo/cartpole", total_steps=20))
    Path("cut.ckpt").write_bytes(Path("run/checkpoints/last.ckpt").read_bytes()[:-100])
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save({"lit_rl": checkpoint()["lit_rl"] | {"format": 99}}, "newer.ckpt")
    for name, problem in {
        "cut": "is cut short",
        "foreign": "is not a lit_rl",
        "newer": "has format 99",
    }.items():
        for command in (["evaluate"], [*small("ppo/cartpole", "new"), "--ckpt_path"]):
            assert f"{name}.ckpt {problem}" in message_of([*command, f"{name}.ckpt"], capsys)
    (rank_file,) = Path("run/checkpoints/last.ranks").iterdir()
    rank_file.write_bytes(rank_file.read_bytes()[:-100])
    assert f"{rank_file} is cut short" in message_of(small("ppo/cartpole"), capsys)
