from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from lit_rl.algorithms import CPC
from lit_rl.callbacks import LatentPictures
from lit_rl.datamodules import ByOpponent, Cluster, ClusteredReserve, Density, Fifo, Reserve, Reservoir
from lit_rl.datamodules.storage.episode_buffer import StoredEpisode
from lit_rl.envs.opponents import Fixed, Mixture, Switch
from lit_rl.errors import SetupError
from support.training import ALGORITHMS, Watch, fit, small_data


def victims(eviction, places):
    """Episodes 10, 11, ... stay at one place each."""
    episodes = {10 + n: StoredEpisode(place, str(place // 50), 0.0) for n, place in enumerate(places)}

    def embed(chosen):
        return [torch.full((2, 1), float(episode.indices)) for episode in chosen]

    return eviction.victims(episodes, embed, np.random.default_rng(0))


def test_each_rule_names_the_episodes_worked_out_by_hand():
    places = [100, 1, 103, 2, 4, 7]
    assert victims(Fifo(), places) == [[10]]
    assert victims(ByOpponent(), places) == [[11]]
    assert victims(Cluster(refresh=0.9), places) == [[11], [13], [10], [14], [12]]  # a tie takes the older
    assert victims(Cluster(refresh=0.5, share=0), places) == [[10], [11], [12]]
    # The three smallest distances sum to 2 × (96, 4, 99, 3, 5, 8).
    assert victims(Density(forget_percent=0.5), places) == [[13, 11, 14]]


def reserved(eviction, scores, places=None, lots=None):
    """The episodes, each of one step, that no eviction would take."""
    lots = np.arange(len(scores)) / len(scores) if lots is None else lots
    episodes = {n: StoredEpisode(np.array([n]), None, lots[n], score) for n, score in enumerate(scores)}

    def embed(chosen):
        return [torch.full((2, 1), float(places[episode.indices[0]])) for episode in chosen]

    gone = [number for (number,) in eviction.victims(episodes, embed, np.random.default_rng(0))]
    assert gone == sorted(gone)
    return sorted(episodes.keys() - set(gone))


def test_a_reserve_takes_the_lowest_lots_from_the_time_when_play_became_good():
    # Episode 15 is the first with four wins among its 16 neighbours.
    assert reserved(Reserve(share=0.1, refresh=1), [-1] * 20 + [1] * 20) == [15, 16, 17, 18]
    assert reserved(Reserve(share=0.5, refresh=1), [0] * 4, lots=[0.9, 0.2, 0.5, 0.1]) == [1, 3]
    assert reserved(Reserve(refresh=1), [3]) == reserved(ClusteredReserve(refresh=1), [3]) == []


def test_clusters_halve_the_room_at_each_branch_and_hand_on_what_they_leave():
    rule, scores = ClusteredReserve(share=0.25, refresh=1, cut=0.1), [0] * 32
    assert reserved(rule, scores, places=[0] * 12 + [10] * 12 + [100] * 8) == [0, 1, 12, 13, 24, 25, 26, 27]
    assert reserved(rule, scores, places=[0] * 15 + [10] * 15 + [100] * 2) == [0, 1, 2, 15, 16, 17, 30, 31]


class Lottery(gymnasium.Env):
    """Each episode is one step, which pays noise."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.np_random.normal(), True, False, {}


def test_a_reserve_does_not_keep_the_lucky_episodes():
    """Filling it from the best quarter would give a mean reward of 0.64. The standard error is 0.04."""
    settings = {"total_steps": 6000, "random_steps": 6000, "cycle_steps": 6000, "num_envs": 20}
    fit(ALGORITHMS["dqn"](), data := small_data("dqn", Lottery, eviction=Reserve(), capacity=600, **settings))
    episodes = (buffer := data.replay.buffers[""]).episodes
    assert sum(number < 5000 for number in episodes) > 200
    assert [each.score for each in episodes.values()] == [
        buffer.reward[each.indices[0]] for each in episodes.values()
    ]
    assert abs(np.mean([each.score for each in episodes.values()])) < 0.16


def share_of_the_vanished(eviction, cpc=None, *callbacks):
    """The replay holds 30 episodes. `down` plays about half of the first 60, and none of the next 60."""
    opponents = Switch(600, Mixture(["up", "down"]), Fixed("up"))
    settings = {"total_steps": 1200, "capacity": 300, "updates_per_step": 0.001, "cycle_steps": 200}
    data = small_data(
        "sac",
        "Rivals-v0",
        opponents=opponents,
        eviction=eviction,
        random_steps=1200,
        learning_starts=0,
        **settings,
    )
    fit(ALGORITHMS["sac"](cpc=cpc), data, watch := Watch(), *callbacks, default_root_dir=".")
    assert len(data.replay.buffers[""]) >= 240
    return watch.seen[-1]["replay/share/down"], watch.seen


@pytest.mark.parametrize(
    ("eviction", "low", "high"),
    [
        (Fifo(), 0, 0),
        (Reservoir(), 0.05, 0.45),
        (Reserve(), 0.03, 0.3),
        (ClusteredReserve(uses_cpc=False), 0.2, 0.35),
        (ByOpponent(), 0.45, 0.55),
        (Cluster(uses_cpc=False), 0.35, 0.55),
        (Density(uses_cpc=False), 0.25, 0.65),
    ],
)
def test_only_fifo_forgets_an_opponent_that_has_vanished(eviction, low, high):
    assert low <= share_of_the_vanished(eviction)[0] <= high


def test_cpc_learns_latents_whose_clusters_keep_a_vanished_opponent():
    cpc = CPC(hidden=[32], latent=8, horizon=3, batch_size=16, update_every=5, learning_rate=0.003)
    share, logged = share_of_the_vanished(Cluster(), cpc, LatentPictures())
    assert share >= 0.25
    assert logged[-1]["cpc/loss"] < 0.7 * np.log(16)
    assert logged[-1]["cpc/accuracy"] > 4 / 16
    assert logged[-1]["cpc/adjusted_rand_index"] > 0.4
    assert [path.name for path in sorted(Path("pictures").iterdir())][-1] == "cpc-latents-000001200.png"


def test_eviction_by_latents_needs_cpc():
    with pytest.raises(SetupError, match="Cluster eviction needs SAC's `cpc`"):
        share_of_the_vanished(Cluster())
