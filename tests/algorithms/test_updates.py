"""Single updates against hand-worked values, and the schedules around them."""

import math
from functools import partial
from unittest import mock

import pytest
import torch
from pytest import approx
from torch import nn

from lit_rl.callbacks import Checkpoints
from lit_rl.core import Transitions
from lit_rl.errors import RunError, SetupError
from lit_rl.networks import Critics, DeterministicActor, QNetwork, SoftActor
from lit_rl.optim import KFAC, LineSearch, NaturalGradient
from support.training import ALGORITHMS, Watch, fit, small_data, td_errors


def ready(name, continuous, **settings):
    """The algorithm after a warm-up in which it has not learned."""
    module = ALGORITHMS[name](**settings)
    fit(module, small_data(name, "Counter-v0", env_kwargs={"continuous": continuous}, total_steps=5))
    return module


def set_output(network, bias, weight=0.0):
    """Makes a network without hidden layers give `weight * inputs + bias`."""
    (layer,) = network.layers
    layer.layer.bias.data.copy_(torch.tensor(bias).view_as(layer.layer.bias))
    layer.layer.weight.data.copy_(torch.tensor(weight))


def batch(action):
    """Two rows with reward 1 and discount 0.5; the second terminates."""
    zeros, ones = torch.zeros(2, 1), torch.ones(2)
    return Transitions(zeros, action, ones, zeros, torch.tensor([False, True]), ones / 2, ones)


@pytest.mark.parametrize(("double", "errors"), [(True, [1, 0]), (False, [4, 0])])
def test_dqn_target(double, errors):
    module = ready("dqn", False, network=partial(QNetwork, hidden=()), double=double)
    set_output(module.policy.network, [1.0, 3.0])
    set_output(module.network_target, [8.0, 2.0])
    given, metrics = td_errors(module, batch(torch.tensor([0, 0])))
    assert given.tolist() == errors
    assert metrics["loss"].item() == (errors[0] - 0.5) / 2


def test_td3_uses_the_lower_target_critic_at_the_target_actors_action():
    networks = {"actor": partial(DeterministicActor, hidden=()), "critics": partial(Critics, hidden=())}
    module = ready("td3", True, target_noise=0, critic_learning_rate=1e-9, **networks)
    set_output(module.actor_target, [math.atanh(0.5)])
    set_output(module.policy.network, [0.0])
    set_output(module.critics_target, [9.0, 5.0], weight=2.0)  # 10 and 6 at that action
    set_output(module.critics, [3.0, 0.0])
    assert module.update_critics(batch(torch.zeros(2, 1)))["critic_loss"].item() == approx(
        (1 + 4) / 2 + (16 + 1) / 2
    )
    assert module.update_actor(torch.zeros(2, 1))["actor_loss"].item() == approx(
        -3
    )  # the first critic, not the lower
    assert module.critics_target.layers[0].layer.bias.flatten().tolist() == approx([8.97, 4.975])


@pytest.mark.parametrize(("penalty", "lowest", "highest"), [(0.0, 5, math.inf), (0.01, 2.76, 2.78)])
def test_a_saturation_penalty_halts_an_action_that_the_critic_pushes_to_its_bound(penalty, lowest, highest):
    """With Q = a, the gradients balance where 1 / cosh²(z) = 0.02 (z − 2), at z = 2.77."""
    networks = {"actor": partial(DeterministicActor, hidden=()), "critics": partial(Critics, hidden=())}
    module = ready("td3", True, saturation_penalty=penalty, actor_learning_rate=0.5, **networks)
    set_output(module.critics, [0.0, 0.0], weight=1.0)
    for _ in range(300):
        module.update_actor(torch.zeros(2, 1))
    assert lowest < module.policy.network.layers[0].layer.bias.item() < highest


def test_discrete_sac_losses_are_exact_expectations():
    networks = {"actor": partial(SoftActor, hidden=()), "critics": partial(Critics, hidden=())}
    module = ready("sac", False, temperature=0.5, critic_learning_rate=1e-9, **networks)
    set_output(module.policy.network, [0.0, math.log(3)])
    set_output(module.critics_target, [[4.0, 9.0], [5.0, 8.0]])
    set_output(module.critics, [[2.0, 4.0], [0.0, 6.0]])
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    target = 1 + 0.5 * (0.25 * 4 + 0.75 * 8 + 0.5 * entropy)
    metrics = module.learn(batch(torch.tensor([0, 1])))
    assert metrics["critic_loss"].item() == approx(((2 - target) ** 2 + 9 + target**2 + 25) / 2)
    assert metrics["actor_loss"].item() == approx(-(0.75 * 4 + 0.5 * entropy))
    assert metrics["entropy"].item() == approx(entropy)
    assert module.log_temperature.exp() < 0.5  # the entropy is above its target


@pytest.mark.parametrize(
    ("settings", "final"), [({"min_temperature": 0.9}, 0.9), ({"learn_temperature": False}, 1.0)]
)
def test_sacs_temperature_stops_at_its_floor_or_stays_fixed(settings, final):
    module = ALGORITHMS["sac"](actor_learning_rate=0.02, target_entropy=-50, **settings)
    fit(module, small_data("sac"))
    assert module.log_temperature.exp().item() == approx(final)


@pytest.mark.parametrize("delay", [1, 2, 3])
def test_steps_and_saves_do_not_depend_on_the_policy_delay(delay, monkeypatch):
    module, saves = ALGORITHMS["td3"](policy_delay=delay), []
    monkeypatch.setattr(
        module,
        "on_save_checkpoint",
        lambda checkpoint, save=module.on_save_checkpoint: (
            saves.append(module.clock.env_steps),
            save(checkpoint),
        ),
    )
    data = small_data("td3", total_steps=1000, random_steps=500, updates_per_step=0.12, cycle_steps=1000)
    fit(module, data, Checkpoints("saved", every=100), enable_checkpointing=True)
    assert saves == list(range(100, 1001, 100))
    steps = [next(iter(optimizer.state.values()))["step"] for optimizer in module.trainer.optimizers]
    assert steps == [60 // delay, 60]


@pytest.mark.parametrize("envs", [1, 5])
def test_epsilon_follows_env_steps_from_the_end_of_the_warm_up(envs):
    module, seen = ALGORITHMS["dqn"](epsilon_end=0.1, epsilon_fraction=0.4), {}
    explore = module.explore

    def watched(*given):
        decision = explore(*given)
        seen[module.clock.env_steps] = module.policy.epsilon.item()
        return decision

    module.explore = watched
    fit(module, small_data("dqn", total_steps=250, num_envs=envs, random_steps=0, learning_starts=100))
    assert [seen[step] for step in (0, 100, 150, 200, 240)] == approx([1.0, 1.0, 0.55, 0.1, 0.1])


@pytest.mark.parametrize(("period", "rate", "copied"), [(20, 1.0, True), (25, 1.0, False), (1, 0.1, False)])
def test_dqn_targets_are_hard_or_soft(period, rate, copied):
    module = ALGORITHMS["dqn"](target_period=period, target_rate=rate)
    first = Watch(lambda algorithm, cycle: next(algorithm.network_target.parameters()).clone())
    fit(module, small_data("dqn"), first)
    target, online = next(module.network_target.parameters()), next(module.policy.parameters())
    assert torch.equal(target, online) == copied
    assert not torch.equal(target, first.seen[0])


def test_ppo_logs_its_terms_and_anneals_its_rate():
    fit(ALGORITHMS["ppo"](learning_rate=0.003), small_data("ppo"), watch := Watch())
    assert [row["train/learning_rate"] for row in watch.seen] == approx([0.003, 0.002, 0.001])
    names = "kl naive_kl clip_fraction policy_loss value_loss entropy grad_norm episode_return episode_length"
    assert {f"train/{name}" for name in names.split()} < watch.seen[0].keys()
    assert [row["updates"] for row in watch.seen] == [8, 16, 24]


def test_a_kl_target_ends_the_updates_in_mid_epoch():
    fit(module := ALGORITHMS["ppo"](learning_rate=0.01, target_kl=1e-9, minibatches=8), small_data("ppo"))
    assert module.clock.updates == 3 * 2  # a first minibatch has no divergence


def test_minibatches_can_be_given_by_number():
    fit(module := ALGORITHMS["ppo"](minibatches=5, epochs=2), small_data("ppo", num_envs=3))
    assert module.clock.updates == 5 * 2


def test_ppo_logs_how_well_its_values_explain_the_returns():
    module = ALGORITHMS["ppo"](discount=0.0, learning_rate=1e-30)
    fit(module, small_data("ppo", total_steps=64), watch := Watch(lambda _, cycle: cycle.latest))
    reward, value = watch.seen[0].reward.flatten(), module.policy(watch.seen[0].obs[:, 0])[1].detach()
    expected = [
        value.mean(),
        reward.mean(),
        (reward - value).mean(),
        1 - (reward - value).var() / reward.var(),
    ]
    names = "value", "return", "advantage", "explained_variance"
    assert [module.recorded[f"train/{name}"] for name in names] == approx(
        list(map(float, expected)), abs=1e-5
    )


@pytest.mark.parametrize("standardise", [True, False])
def test_advantages_are_standardised_within_each_minibatch(standardise):
    module, seen = ALGORITHMS["ppo"](standardise_advantages=standardise), []

    def loss(log_ratio, advantage, clip):
        seen.append(torch.std_mean(advantage, correction=0))
        return log_ratio.mean()

    with mock.patch("lit_rl.algorithms.ppo.clipped_surrogate_loss", loss):
        fit(module, small_data("ppo"))
    assert len(seen) == 24
    assert all((std.item(), mean.item()) == approx((1, 0), abs=1e-5) for std, mean in seen) == standardise


def test_trpo_logs_a_measured_kl_within_its_limit():
    optimizer = partial(NaturalGradient, curvature=KFAC(), step_size=LineSearch(check_kl=True), max_kl=0.01)
    fit(ALGORITHMS["npg"](policy_optimizer=optimizer), small_data("npg", "Match-v0"), watch := Watch())
    for row in watch.seen:
        assert 0.001 < row["train/kl"] <= 0.01
        assert row["train/accepted"] == 1
        assert min(row["train/step_size"], row["time/policy_step_seconds"], row["train/backtracks"] + 1) > 0


def test_critic_weight_decay_is_part_of_the_critics_loss():
    module = ALGORITHMS["npg"](critic_weight_decay=0.5)
    module.critic = nn.Linear(1, 1)
    module.critic.weight.data.fill_(2), module.critic.bias.data.fill_(1)
    assert module.critic_loss(torch.tensor([1.0, 3.0]), torch.ones(2)).item() == 2 + 0.5 * 5


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(RunError, match=r"critic_loss became (inf|nan)"):
        fit(
            ALGORITHMS["td3"](),
            small_data("td3", "Counter-v0", env_kwargs={"reward": 1e30, "continuous": True}),
        )


@pytest.mark.parametrize(
    ("name", "data", "actions", "message"),
    [
        ("td3", "td3", "discrete", "TD3 needs bounded continuous actions, but this env has discrete"),
        ("sac", "sac", "unbounded", "has unbounded continuous"),
        ("dqn", "dqn", "multi", "DQN needs discrete actions, but this env has multi-discrete"),
        ("ppo", "dqn", "discrete", "PPO learns from Rollout batches, but ReplayDataModule"),
    ],
)
def test_a_mismatch_fails_at_set_up(name, data, actions, message):
    with pytest.raises(SetupError, match=message):
        fit(ALGORITHMS[name](), small_data(data, "Match-v0", env_kwargs={"actions": actions}))


@pytest.mark.parametrize(
    ("target", "expected"), [("returns", [1.75, 1.5, 1]), ("lambda_returns", [1.3125, 1.25, 1])]
)
def test_npgs_critic_fits_discounted_returns_or_lambda_returns(target, expected):
    module, seen = ALGORITHMS["npg"](critic_target=target, discount=0.5, gae_lambda=0.5, critic_epochs=1), []
    module.critic_values = lambda obs: 0 * module.critic(obs)
    module.critic_loss = lambda value, target: seen.append(target) or value.mean()
    fit(module, small_data("npg", "Counter-v0", total_steps=3))
    assert sorted(seen[0].tolist(), reverse=True) == expected
