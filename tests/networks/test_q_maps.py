import pytest
import torch

from lit_rl.core import ArraySpec, DiscreteActions, EnvSpec
from lit_rl.errors import SetupError
from lit_rl.networks import SmallQMap


def spec(height, width, actions):
    maps = {
        "marks": ArraySpec((2, height, width), "uint8", scale=1 / 8),
        "fields": ArraySpec((3, height, width)),
    }
    return EnvSpec(maps, DiscreteActions((), (actions,), (0,)))


@pytest.mark.parametrize(("height", "width"), [(1, 2), (9, 8), (32, 32), (37, 50)])
def test_values_and_gradients_from_windows_equal_those_from_whole_maps(height, width):
    torch.manual_seed(0)
    actions = 2 * height * width
    network = SmallQMap(spec(height, width, actions), width=4).double()
    corners = torch.tensor([0, width - 1, actions - width, actions - 1])
    action = torch.cat([corners, torch.randint(actions, (40,))])
    obs = {
        "marks": torch.randint(9, (44, 2, height, width)).byte(),
        "fields": torch.randn(44, 3, height, width),
    }
    results = [
        (values, torch.autograd.grad(values.square().sum(), list(network.parameters())))
        for values in (network.values_of(obs, action), network(obs)[torch.arange(44), action])
    ]
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-12)


def test_an_actions_value_comes_from_around_its_own_pixel():
    torch.manual_seed(0)
    network = SmallQMap(spec(96, 96, 2 * 96 * 96))
    obs = {"marks": torch.zeros(1, 2, 96, 96).byte(), "fields": torch.randn(1, 3, 96, 96, requires_grad=True)}
    network(obs)[0, 96 * 96 + 20 * 96 + 70].backward()
    rows, columns = obs["fields"].grad[0].abs().sum(dim=0).nonzero().T.float()
    assert (rows.mean(), columns.mean()) == (pytest.approx(20, abs=1.5), pytest.approx(70, abs=1.5))


def test_actions_that_are_not_pixels_are_refused():
    with pytest.raises(SetupError, match="whole channels"):
        SmallQMap(spec(8, 8, 5))
