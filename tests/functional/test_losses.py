import math

import pytest
import torch
from pytest import approx

from lit_rl.functional.losses import (
    clipped_surrogate_loss,
    critics_loss,
    huber_loss,
    ratio_diagnostics,
    saturation_loss,
    value_loss,
)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.5, 2, -2.4, 0), (0.5, 2, -1.0, -1.0), (1.5, -2, 3.0, 3.0), (0.5, -2, 1.6, 0), (1.1, 1, -1.1, -1.1)],
)
def test_the_surrogate_is_clipped_only_where_that_makes_it_worse(ratio, advantage, loss, gradient):
    log_ratio = torch.tensor([math.log(ratio)], requires_grad=True)
    result = clipped_surrogate_loss(log_ratio, torch.tensor([float(advantage)]), clip=0.2)
    assert result.item() == approx(loss)
    assert torch.autograd.grad(result, log_ratio)[0].item() == approx(gradient)


def test_value_loss_takes_the_larger_of_the_clipped_and_plain_errors():
    value, old, target = torch.tensor([2.0, -1.0]), torch.zeros(2), torch.tensor([3.0, 3.0])
    assert value_loss(value, old, target, None).item() == 0.5 * (1 + 16) / 2
    assert value_loss(value, old, target, 0.5).item() == 0.5 * (6.25 + 16) / 2


def test_ratio_diagnostics():
    metrics = ratio_diagnostics(torch.tensor([2.0, 1.0]).log(), clip=0.2)
    expected = {"kl": (1 - math.log(2)) / 2, "naive_kl": -math.log(2) / 2, "clip_fraction": 0.5}
    assert {name: value.item() for name, value in metrics.items()} == approx(expected)


def test_critics_loss_sums_weighted_means():
    assert critics_loss(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([1.0, 0.5])).item() == 1.5 + 8.5


def test_huber_loss_and_its_gradient():
    error = torch.tensor([0.5, -3.0], requires_grad=True)
    loss = huber_loss(error, torch.tensor([1.0, 2.0]), threshold=1.0)
    assert loss.item() == (0.125 + 2 * 2.5) / 2
    assert torch.autograd.grad(loss, error)[0].tolist() == [0.25, -1.0]


def test_saturation_costs_the_squared_excess_over_two_before_the_tanh():
    inputs = torch.tensor([[0.0, 3.0, -4.0], [1.9, -1.9, 2.5]], dtype=torch.float64, requires_grad=True)
    loss = saturation_loss(inputs.tanh())
    assert loss.item() == approx((1 + 4 + 0.25) / 2)
    assert torch.autograd.grad(loss, inputs)[0].flatten().tolist() == approx([0, 1, -2, 0, 0, 0.5])


def test_an_action_at_its_bound_has_a_finite_saturation_loss_and_gradient():
    inputs = torch.tensor([[-30.0, 30.0]], requires_grad=True)
    loss = saturation_loss(inputs.tanh())
    assert loss.isfinite()
    assert torch.autograd.grad(loss, inputs)[0].isfinite().all()
