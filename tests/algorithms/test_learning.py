"""Tasks with a known answer."""

import math
from functools import partial

import gymnasium
import pytest
import torch
from gymnasium.wrappers import TransformReward

from lit_rl.callbacks import Evaluation
from lit_rl.errors import SetupError
from lit_rl.networks import ActorCritic, StochasticActor
from lit_rl.optim import EKFAC, KFAC, Diagonal, HessianFree, LineSearch, NaturalGradient, TENGraD
from support.training import ALGORITHMS, Watch, fit, small_data

RATES = {"actor_learning_rate": 3e-3, "critic_learning_rate": 1e-2}
# Under wide noise that is then clipped, the best mean action is not the best greedy one.
NARROW = {"hidden": (32, 32), "initial_log_std": -1.5}
QUICK = {
    "ppo": (
        {"learning_rate": 3e-3, "network": partial(ActorCritic, **NARROW)},
        {"total_steps": 3072, "num_envs": 16, "rollout_steps": 8},
    ),
    "npg": (
        {"actor": partial(StochasticActor, **NARROW)},
        {"total_steps": 8192, "num_envs": 32, "rollout_steps": 8},
    ),
    "td3": (
        RATES | {"exploration_noise": 0.3},
        {"total_steps": 800, "random_steps": 300, "cycle_steps": 400},
    ),
    "sac": (RATES | {"temperature": 0.05}, {"total_steps": 600, "random_steps": 300, "cycle_steps": 400}),
    "dqn": ({"learning_rate": 3e-3}, {"total_steps": 400, "cycle_steps": 400}),
}
QUICK["spiking"] = QUICK["td3"]


def learned_return(name, obs="vector", actions="discrete", precision="32-true", **settings):
    """On `Match`, where the best policy scores 1 and one that ignores the cue at most 0.5."""
    model, data = QUICK[name]
    module, evaluation = ALGORITHMS[name](**model | settings), Evaluation(episodes=16)
    fit(
        module,
        small_data(name, "Match-v0", env_kwargs={"obs": obs, "actions": actions}, **data),
        evaluation,
        precision=precision,
    )
    return evaluation.latest


@pytest.mark.parametrize(
    ("name", "obs", "actions"),
    [
        ("ppo", "discrete", "discrete"),
        ("ppo", "nested", "multi"),
        ("ppo", "nested", "continuous"),
        ("npg", "nested", "multi"),
        ("td3", "nested", "continuous"),
        ("sac", "discrete", "continuous"),
        ("sac", "nested", "discrete"),
        ("dqn", "nested", "discrete"),
    ],
)
def test_each_algorithm_learns_each_kind_of_space(name, obs, actions):
    assert learned_return(name, obs, actions, normalise_obs=True) > 0.85


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_images_are_learned_from(name):
    assert learned_return(name, "image", learning_rate=5e-4) > 0.85


@pytest.mark.parametrize("name", ALGORITHMS)
def test_bf16_learns(name):
    assert (
        learned_return(name, actions="discrete" if name == "dqn" else "continuous", precision="bf16-mixed")
        > 0.85
    )


@pytest.mark.parametrize("curvature", [HessianFree, Diagonal, KFAC, EKFAC, TENGraD])
def test_each_curvature_learns_as_policy_and_as_critic(curvature):
    optimizer = partial(
        NaturalGradient, curvature=curvature(), step_size=LineSearch(check_kl=True), max_kl=0.03
    )
    settings = {"policy_optimizer": optimizer, "critic_optimizer": optimizer, "critic_epochs": 1}
    assert learned_return("npg", actions="continuous", **settings) > 0.85


def test_npg_shrinks_its_steps_with_the_advantages_once_those_are_small():
    module = ALGORITHMS["npg"](shrink_below=0.5)
    fit(module, small_data("npg", total_steps=64))
    del module.policy_optimizer.param_groups[0]["advantage_variance"]
    # The variances are 4, 4, 1 and 0, and their running means 4, 4, 3 and 2.25.
    shares = [module.kl_share(torch.tensor([-size, size])) for size in (2.0, 2.0, 1.0, 0.0)]
    assert shares == pytest.approx([1, 1, 2 / 3, 0])


@pytest.mark.parametrize(("shrink_below", "low", "high"), [(0.25, 0, 2e-3), (0, 3e-3, 1)])
def test_npg_stays_put_when_its_advantages_are_only_the_critics_last_errors(shrink_below, low, high):
    module = ALGORITHMS["npg"](shrink_below=shrink_below, discount=0.0, critic_learning_rate=0.003)

    def make_env():
        return TransformReward(gymnasium.make("Match-v0", actions="continuous"), lambda reward: 1.0)

    data = small_data("npg", make_env, total_steps=2560)
    fit(module, data, watch := Watch())
    assert low <= max(row["train/kl"] for row in watch.seen[-5:]) < high


def test_npg_learns_with_stock_optimizers():
    policy, critic = partial(torch.optim.Adam, lr=0.01), partial(torch.optim.SGD, lr=0.01, momentum=0.9)
    assert learned_return("npg", policy_optimizer=policy, critic_optimizer=critic) > 0.85


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("name", ["ppo", "npg", "td3", "dqn"])
def test_values_bootstrap_through_a_time_limit_but_not_a_termination(name, truncate):
    model, data = QUICK[name]
    module = ALGORITHMS[name](discount=0.5, **model | ({"target_rate": 0.2} if name == "td3" else {}))
    fit(
        module,
        small_data(name, "Still-v0", env_kwargs={"truncate": truncate, "continuous": name == "td3"}, **data),
    )
    obs = torch.ones(1, 1)
    value = {
        "ppo": lambda: module.policy(obs)[1],
        "npg": lambda: module.critic(obs),
        "td3": lambda: module.critics(obs, module.policy(obs)).min(),
        "dqn": lambda: module.policy(obs).max(),
    }[name]()
    assert value.item() == pytest.approx(1 / (1 - 0.5) if truncate else 1, abs=0.1)


def test_discrete_sacs_temperature_settles_on_a_bandit():
    module, watch = ALGORITHMS["sac"](actor_learning_rate=0.01, critic_learning_rate=0.01), Watch()
    fit(module, small_data("sac", "Bandit-v0", total_steps=800, cycle_steps=100), watch)
    # The better arm's share p has entropy ln(2)/2 at p = 0.89, and p / (1 - p) = exp(1 / temperature).
    assert watch.seen[-1]["train/temperature"] == pytest.approx(1 / math.log(0.89 / 0.11), abs=0.03)
    assert module.policy(torch.ones(1, 1)).probs[0, 1].item() == pytest.approx(0.89, abs=0.02)


def test_an_entropy_target_above_the_possible_is_refused():
    with pytest.raises(SetupError, match=r"target_entropy must be below 0\.6931"):
        fit(ALGORITHMS["sac"](target_entropy=0.7), small_data("sac", "Bandit-v0"))
