import math

import pytest
import torch
from torch import nn

from lit_rl.algorithms import CPC
from lit_rl.algorithms.cpc import beginnings
from lit_rl.core import ArraySpec, DiscreteActions, EnvSpec, Trajectories
from lit_rl.functional.losses import info_nce

LENGTH = [9, 3, 14, 6]


@pytest.fixture
def cpc():
    torch.manual_seed(0)
    made = CPC(hidden=[8], latent=5, context=4, horizon=3)
    made.build(EnvSpec(ArraySpec((2,)), DiscreteActions((), (2,), (0,))), nn.Identity())
    return made.double()


def test_info_nce_by_hand():
    logits = torch.tensor([[[3.0, 3.0, 9.0], [1.0, 1.0, 9.0], [9.0, 9.0, 9.0]]]).log()
    loss, accuracy = info_nce(logits, exists=torch.tensor([[True, True, False]]))
    assert loss.item() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 4)) / 2)
    assert accuracy == 0.5


def test_the_batched_loss_equals_a_loop_over_episodes_and_steps(cpc):
    obs, anchor, network = torch.randn(sum(LENGTH), 2).double(), torch.tensor([4, 1, 4, 2]), cpc.network
    z = [network.layers(episode) for episode in obs.split(LENGTH)]
    predicted = [
        network.heads(network.memory(own[: t + 1])[0][-1]).view(3, 5)
        for own, t in zip(z, anchor, strict=True)
    ]
    terms = []
    for k in range(3):
        lasting = [i for i in range(4) if anchor[i] + k + 1 < LENGTH[i]]
        for j in lasting:
            logits = torch.stack([z[i][anchor[i] + k + 1] @ predicted[j][k] for i in lasting])
            terms.append(-logits.log_softmax(0)[lasting.index(j)])
    assert len(terms) == 10
    loss, _ = info_nce(*network(*beginnings(Trajectories(obs, LENGTH), anchor + 4), anchor))
    torch.testing.assert_close(loss, torch.stack(terms).mean())


def test_anchors_lie_late_and_leave_every_episode_something_to_predict(cpc):
    drawn = torch.stack([cpc.anchors([21, 2, 21, 40, 8]) for _ in range(200)])
    assert set(drawn[:, 0].tolist()) == set(range(10, 18))
    assert torch.equal(drawn[:, 0], drawn[:, 3])
    assert (drawn[:, [1, 4]] == torch.tensor([0, 4])).all()


def test_an_episodes_latents_do_not_depend_on_its_batch(cpc):
    obs = torch.randn(sum(LENGTH), 2).double()
    alone = [cpc.embed(Trajectories(episode, [len(episode)]))[0] for episode in obs.split(LENGTH)]
    torch.testing.assert_close(cpc.embed(Trajectories(obs, LENGTH)), alone)
