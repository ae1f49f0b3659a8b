import pytest
import torch
from torch import nn

from lit_rl.networks.quick_tanh import FEWEST_ELEMENTS, quick_tanh


def test_values_and_two_derivatives_are_those_of_tanh_and_the_layer_comes_back():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 64), tanh := nn.Tanh())
    inputs = (torch.randn(FEWEST_ELEMENTS // 64, 2) * torch.tensor([1.0, 20.0])).requires_grad_()

    def derivatives():
        outputs = network(inputs)
        (first,) = torch.autograd.grad(outputs.mean(dim=1).sum(), inputs, create_graph=True)
        return outputs, first, *torch.autograd.grad(first.sum(), inputs)

    with quick_tanh(network):
        quick = derivatives()
    assert network[1] is tanh
    torch.testing.assert_close(quick, stock := derivatives(), rtol=0, atol=3e-7)
    assert quick[0].grad_fn.name() != stock[0].grad_fn.name()


@pytest.mark.parametrize(
    ("network", "dtype"),
    [
        (nn.Sequential(nn.Identity(), nn.Tanh()), torch.float32),
        (nn.Sequential(nn.Linear(1, 1), nn.Tanh()), torch.float64),
    ],
    ids=["the caller's tensor", "float64"],
)
def test_other_inputs_are_kept_and_get_the_stock_tanh(network, dtype):
    inputs = torch.linspace(-1, 1, FEWEST_ELEMENTS, dtype=dtype)[:, None]
    expected = network.to(dtype)(inputs)
    with quick_tanh(network):
        assert torch.equal(network(inputs), expected)
    assert torch.equal(network(inputs), expected)
