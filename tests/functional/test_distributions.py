import torch
from pytest import approx
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from lit_rl.core import BoxActions
from lit_rl.functional.distributions import SquashedGaussian, categorical, diagonal_gaussian, draw, perturb


def test_draws_follow_their_distributions():
    torch.manual_seed(0)
    choices = draw(categorical(torch.tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3)))
    assert (choices.bincount() / 20_000).tolist() == approx([0.1, 0.2, 0.7], abs=0.015)
    points = draw(diagonal_gaussian(torch.full((20_000, 1), 3.0), torch.tensor([2.0]).log()))
    assert (points.mean().item(), points.std().item()) == approx((3, 2), abs=0.06)


def test_a_one_dimensional_action_has_one_log_probability_a_row():
    assert diagonal_gaussian(torch.zeros(7, 1), torch.zeros(1)).log_prob(torch.zeros(7, 1)).shape == (7,)


def test_squashed_log_probability_equals_torchs_transformed_distribution():
    torch.manual_seed(0)
    mean, log_std = torch.randn(2, 50, 3, dtype=torch.float64) / 2
    action, log_prob = SquashedGaussian(mean, log_std).rsample_with_log_prob()
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_prob, reference.log_prob(action).sum(dim=-1))


def test_squashed_log_probability_is_finite_when_tanh_saturates():
    action, log_prob = SquashedGaussian(torch.full((1, 1), 50.0), torch.zeros(1)).rsample_with_log_prob()
    assert action.item() == 1
    assert log_prob.isfinite().all()


def test_target_noise_differs_by_row_and_follows_each_dimensions_range():
    torch.manual_seed(0)
    actions = BoxActions((2,), low=(-1.0, 0.0), high=(1.0, 10.0))
    noisy = actions.to_env(perturb(torch.zeros(1000, 2), 0.2, 0.5).numpy())
    assert noisy.std(axis=0) == approx([0.2, 1.0], rel=0.1)
    assert (noisy.min(axis=0).tolist(), noisy.max(axis=0).tolist()) == ([-0.5, 2.5], [0.5, 7.5])
    assert perturb(torch.ones(1000, 2), 0.2).max() == 1
