import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from lit_rl import load_policy
from lit_rl.algorithms import NPG
from lit_rl.errors import SetupError
from lit_rl.networks import QNetwork
from support.commands import assert_identical, lit_rl, small
from support.training import ALGORITHMS, fit, small_data


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_reloaded_policy_acts_like_the_live_one_on_raw_observations(name):
    kwargs = {"obs": "nested", "actions": "discrete" if name == "dqn" else "continuous"}
    module = ALGORITHMS[name](normalise_obs=True)
    fit(module, small_data(name, "Match-v0", env_kwargs=kwargs)).save_checkpoint("run/checkpoints/last.ckpt")
    policy, env = load_policy("run"), gymnasium.make("Match-v0", **kwargs)
    assert policy.normaliser.parts[0].mean.tolist() == pytest.approx([100, 100], abs=0.5)
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        assert env.action_space.contains(policy.act(obs))
        np.testing.assert_array_equal(policy.act(obs), module.policy.act(obs))
    assert_identical(
        type(module).load_from_checkpoint("run/checkpoints/last.ckpt").state_dict(), module.state_dict()
    )


def test_an_algorithm_from_a_recipe_is_rebuilt_with_its_optimizers_and_trains_on():
    lit_rl(small("npg/kfac"))
    module = NPG.load_from_checkpoint("run/checkpoints/last.ckpt", critic_epochs=1)
    fit(module, small_data("npg"))
    assert (module.policy_optimizer.curvature.decay, module.policy_optimizer.step_size.check_kl) == (0, True)
    assert module.critic_epochs == 1
    assert round(module.policy.normaliser.parts[0].count.item()) == 240 + 192


@pytest.fixture
def saved():
    fit(ALGORITHMS["dqn"](), small_data("dqn", total_steps=5)).save_checkpoint("good.ckpt")
    return torch.load("good.ckpt")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved["lit_rl"].update(format=99), "has format 99"),
        (lambda saved: saved.pop("lit_rl"), "is not a lit_rl checkpoint"),
        (lambda saved: saved.update(extra=Trap()), "is not a lit_rl checkpoint"),
        (lambda saved: saved["lit_rl"]["policy"].update(factory="os:mkdir"), "os:mkdir is not a network"),
    ],
)
def test_foreign_newer_and_hostile_checkpoints_are_refused(saved, spoil, message):
    spoil(saved)
    torch.save(saved, "bad.ckpt")
    with pytest.raises(SetupError, match=message):
        load_policy("bad.ckpt")
    assert not Path("sprung").exists()


def test_a_cut_short_checkpoint_is_named(saved):
    Path("cut.ckpt").write_bytes(Path("good.ckpt").read_bytes()[:2000])
    with pytest.raises(SetupError, match=r"cut\.ckpt is cut short"):
        load_policy("cut.ckpt")


def test_a_network_that_a_checkpoint_could_not_rebuild_is_refused_before_training():
    with pytest.raises(SetupError, match=r"functools\.partial"):
        fit(ALGORITHMS["dqn"](network=lambda spec: QNetwork(spec)), small_data("dqn"))
