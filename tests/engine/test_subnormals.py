import copy
from functools import partial

import pytest
import torch
from torch import nn

from lit_rl.engine import engine
from lit_rl.tuning.subnormals import SMALLEST_NORMAL, flush_subnormals
from support.training import ALGORITHMS, fit, small_data


class Dying(nn.Module):
    """A Q-network with a bias that gets gradients in its first update only."""

    def __init__(self, spec):
        super().__init__()
        self.values = nn.Linear(spec.obs.shape[0], 3)
        self.bias = nn.Parameter(torch.ones(3))

    def forward(self, obs):
        return self.values(obs) + self.bias * (self.bias == 1).all()


def count_subnormals(optimizer):
    sizes = [value.abs() for state in optimizer.state.values() for value in state.values()]
    return sum(int(((size > 0) & (size < SMALLEST_NORMAL)).sum()) for size in sizes)


@pytest.mark.torch_internals
@pytest.mark.parametrize(
    "optimizer",
    [partial(torch.optim.Adam, betas=(0.6, 0.6)), partial(torch.optim.RMSprop, alpha=0.6)],
    ids=["adam", "rmsprop"],
)
def test_a_dead_weight_leaves_no_subnormal_state_and_learning_is_the_same(optimizer, monkeypatch):
    def train():
        module = ALGORITHMS["dqn"](network=Dying, optimizer=optimizer, compile=False)
        trainer = fit(module, small_data("dqn", total_steps=400, update_every=1))
        return module.state_dict(), count_subnormals(trainer.optimizers[0])

    weights, left = train()
    monkeypatch.setattr(engine, "flush_subnormals", lambda optimizers: None)
    unflushed_weights, stuck = train()
    assert (left, stuck > 0) == (0, True)
    torch.testing.assert_close(weights, unflushed_weights, rtol=0, atol=0)


@pytest.mark.torch_internals
def test_every_other_value_of_an_optimizer_is_kept():
    weight = nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.SGD([weight])
    kept = [0, 2e-38, -2e-38, -3, torch.inf, torch.nan] * 8
    others = {
        "half": torch.tensor([1e-7], dtype=torch.float16),
        "double": torch.tensor([1e-40], dtype=torch.float64),
        "sparse": torch.eye(2).to_sparse(),
        "history": [1.0],
    }
    optimizer.state[weight] = {"mean": torch.tensor([1e-40, -1e-45, *kept]), **copy.deepcopy(others)}
    optimizer.state["calls"] = 3
    flush_subnormals([optimizer])
    expected = {"mean": torch.tensor([0, 0, *kept]), **others}
    torch.testing.assert_close(optimizer.state[weight], expected, rtol=0, atol=0, equal_nan=True)
