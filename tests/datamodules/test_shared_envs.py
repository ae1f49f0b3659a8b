"""Evaluation in the training envs."""

import pytest
import torch

from lit_rl.callbacks import Evaluation
from lit_rl.datamodules import Actors, Fifo
from lit_rl.envs.opponents import StableCycle
from lit_rl.errors import SetupError
from support.commands import Signal, assert_same_run, callback, lit_rl, small
from support.training import ALGORITHMS, Watch, fit, small_data

LAYOUTS = [
    {},
    {"eviction": Fifo()},
    {"num_workers": 2},
    {"actors": Actors(2, 3)},
    {"actors": Actors(2, 3, free=True)},
]


@pytest.mark.parametrize("settings", LAYOUTS)
def test_no_stored_span_crosses_an_evaluation(settings):
    """The env's count goes on through evaluation, so a span that did would skip some."""
    data = small_data("dqn", "Numbered-v0", share_envs=True, num_envs=2, n_step=2, total_steps=96, **settings)
    fit(ALGORITHMS["dqn"](discount=0.5), data, Evaluation(every=24, episodes=3))
    held = data.samplers[""].gather(torch.arange(96), torch.ones(96))
    assert torch.equal(held.next_obs - held.obs, torch.stack([torch.zeros(96), -held.discount.log2()], dim=1))
    assert held.obs[:, 1].max() >= 96 / data.envs_in_all  # which training alone would not reach


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_evaluation_plays_each_opponent_and_the_schedule_goes_on_where_it_was(name):
    """Each cycle finishes one game and cuts the next short."""
    length = {"cycle_steps": 15} if name == "sac" else {"rollout_steps": 15}
    opponents = StableCycle(["up", "down"], rounds=8)
    data = small_data(name, "Rivals-v0", opponents=opponents, share_envs=True, total_steps=75, **length)
    fit(ALGORITHMS[name](), data, Evaluation(every=15, episodes=2), watch := Watch())
    assert [row["train/episode_return"] for row in watch.seen] == [10, 10, -10, -10, 10]
    assert {(row["eval/episode_return/up"], row["eval/episode_return/down"]) for row in watch.seen} == {
        (10, -10)
    }


def test_a_run_resumes_exactly():
    flags = {"data__share_envs": True, "eval_every": 60}
    assert lit_rl(small("sac/pendulum", "whole", **flags)) == 0
    lit_rl(small("sac/pendulum", "parts", **flags) + callback(Signal.__name__, at=100))
    assert lit_rl(small("sac/pendulum", "parts", **flags)) == 0
    assert_same_run("whole", "parts")


def test_other_backends_are_refused():
    with pytest.raises(SetupError, match="share_envs needs the backend gymnasium, not tensor"):
        fit(ALGORITHMS["ppo"](), small_data("ppo", "CartPole-v1", backend="tensor", share_envs=True))
