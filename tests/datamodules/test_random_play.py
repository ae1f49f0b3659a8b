"""Random actions that are held for several steps."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from lightning.pytorch.callbacks import ModelCheckpoint

from lit_rl.algorithms import Team
from lit_rl.datamodules import Actors
from lit_rl.errors import SetupError
from support.training import ALGORITHMS, fit, small_data


def actions_of(data, rows):
    return data.replay.buffers[""].columns.action[:rows].flatten().tolist()


def warm_up(name="td3", env_id="Pendulum-v1", *callbacks, seed=0, ckpt_path=None, **settings):
    data = small_data(name, env_id, **{"total_steps": 40, "random_hold": 4} | settings)
    fit(ALGORITHMS[name](), data, *callbacks, seed=seed, ckpt_path=ckpt_path)
    return data


@pytest.mark.parametrize(
    "settings", [{}, {"backend": "tensor"}, {"actors": Actors(count=1, chunk_steps=6)}], ids=str
)
def test_each_random_action_is_held_for_so_many_steps(settings):
    actions = np.reshape(actions_of(warm_up(**settings), 40), (10, 4))
    assert (actions == actions[:, :1]).all()
    assert len(set(actions[:, 0])) == 10


def test_envs_and_seeds_have_actions_of_their_own():
    first, second = (actions_of(warm_up(seed=seed, num_envs=2, backend="gymnasium"), 40) for seed in (0, 1))
    assert len({*first, *second}) == 2 * 2 * 5


def test_a_run_resumes_in_the_middle_of_a_held_action():
    saving = ModelCheckpoint("saved", "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = warm_up("td3", "Pendulum-v1", saving, cycle_steps=6)
    resumed = warm_up(ckpt_path="saved/step=1.ckpt", cycle_steps=6)
    assert actions_of(resumed, 40) == actions_of(whole, 40)


class Shifting(gymnasium.Env):
    """Two of four actions are legal, and which they are changes with each step."""

    observation_space = spaces.Dict(x=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.mask = np.array([1, 1, 0, 0], np.int8)
        return {"x": np.zeros(1, np.float32), "action_mask": self.mask}, {}

    def step(self, action):
        self.mask = 1 - self.mask
        return {"x": np.zeros(1, np.float32), "action_mask": self.mask}, 0.0, False, False, {}


def test_a_held_action_gives_way_to_a_mask():
    actions = actions_of(warm_up("dqn", Shifting), 40)
    assert (set(actions[::2]), set(actions[1::2])) == ({0, 1}, {2, 3})


def test_a_team_cannot_hold_its_actions():
    with pytest.raises(SetupError, match="random_hold is for single-agent envs"):
        fit(Team(ALGORITHMS["dqn"]()), small_data("dqn", "lit_rl.envs.robots.RobotsEnv", random_hold=2))
