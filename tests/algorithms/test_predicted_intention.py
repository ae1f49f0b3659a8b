from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import lit_rl
from lit_rl.algorithms import PredictedIntentionDQN
from lit_rl.envs.robots import RobotsEnv, scripted_action
from lit_rl.errors import SetupError
from support import commands
from support.training import Watch, fit, small_data


class Mirror(gymnasium.Env):
    """The partner heads for the mirror image of its pixel, and choosing that one pays."""

    observation_space = spaces.Dict(dict.fromkeys(("partner", "intention"), spaces.Box(0, 1, (1, 1, 4))))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(4)
        return seen(self.place), {}

    def step(self, action):
        return seen(self.place), float(action == 3 - self.place), True, False, {}


def seen(place):
    pixels = np.eye(4, dtype=np.float32)[:, None, None]
    return {"partner": pixels[place], "intention": pixels[3 - place]}


class LastMap(nn.Linear):
    """Reads only the intention if it is given one."""

    def __init__(self, spec):
        super().__init__(4, spec.action.counts[0])

    def forward(self, obs):
        return super().forward(obs.get("intention", obs["partner"]).flatten(1))


def trained(**settings):
    module = PredictedIntentionDQN(network=LastMap, learning_rate=0.05, epsilon_end=1.0, **settings)
    watch = Watch(lambda algorithm, _: bool(algorithm.policy.explores_on_predictions))
    fit(module, small_data("dqn", Mirror, total_steps=200), watch)
    return module, watch.seen


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.compiles)])
def test_it_learns_the_map_and_plays_on_it_from_the_given_share_on(compile):
    module, predicts = trained(true_share=0.75, compile=compile)
    assert predicts == [False] * 7 + [True] * 3
    for place in range(4):
        obs = {name: torch.from_numpy(part)[None] for name, part in seen(place).items()}
        torch.testing.assert_close(module.policy.logits(obs).sigmoid(), obs["intention"], atol=0.1, rtol=0)
        assert module.policy.act({"partner": seen(place)["partner"]}) == 3 - place
        misled = obs | {"intention": obs["partner"]}
        assert module.policy.act({name: part[0].numpy() for name, part in misled.items()}) == 3 - place
        module.policy.epsilon.zero_()
        for flag, action in ((True, 3 - place), (False, place)):
            module.policy.explores_on_predictions.fill_(flag)
            assert module.policy.explore(misled)[0].item() == action


def test_a_separate_intention_map_is_the_same_map():
    make = partial(RobotsEnv, team={"lifting": 3}, pixels_per_metre=16, intention="ramp", history=True)
    joined, separate = make(), make(separate_intention=True)
    for env in (joined, separate):
        env.reset(seed=0)
        env.step(scripted_action(env))
    obs, parts = joined.last()[0], separate.last()[0]
    assert separate.observation_space("lifting_1").contains(parts)
    assert parts["intention"].any()
    assert np.array_equal(obs["fields"], np.concatenate([parts["fields"], parts["intention"]]))
    assert joined.channel_names == separate.channel_names


def test_robots_train_evaluate_and_export_from_the_command_line(capsys):
    arguments = [
        *commands.small("dqn/robots_rescue", total_steps=60),
        "--model.algorithm=PredictedIntentionDQN",
    ]
    assert commands.lit_rl(arguments) != 0
    assert "set separate_intention" in capsys.readouterr().err
    separate = ["--data.env_kwargs.intention=ramp", "--data.env_kwargs.separate_intention=true"]
    assert commands.lit_rl(arguments + separate) == 0
    assert commands.rows()[-1]["train/lifting/intention_loss"] > 0
    assert commands.lit_rl(["evaluate", "run", "--episodes=1"]) == 0
    assert commands.lit_rl(["export", "run", "--out=robots.pt2"]) == 0
    assert "intention" not in lit_rl.load_policy("run").members["lifting"].acting_spec.obs


def test_a_separate_map_needs_an_encoding():
    with pytest.raises(SetupError, match="needs an intention map"):
        RobotsEnv(separate_intention=True)
