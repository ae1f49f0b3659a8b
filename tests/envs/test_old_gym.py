from pathlib import Path

import gymnasium
import pytest

from lit_rl.callbacks import Evaluation
from lit_rl.datamodules import Actors
from lit_rl.envs.opponents import StableCycle
from lit_rl.errors import SetupError
from support.training import ALGORITHMS, Watch, fit, small_data

OLD_GYM = "lit_rl.envs.old_gym:OldGym-v0"
FIGHT = "support.old_games:Fight-v0"


@pytest.mark.parametrize(
    ("game", "settings", "ending"),
    [
        (FIGHT, {}, (5, True, False)),
        (FIGHT, {"length": 9}, (6, False, True)),
        ("support.old_games.Fight", {}, (4, True, False)),
    ],
)
def test_a_game_keeps_its_registered_settings_and_its_time_limit_truncates(game, settings, ending):
    env = gymnasium.make(OLD_GYM, game=game, game_kwargs=settings, opponent_argument="p2")
    assert env.reset(seed=3, options={"opponent": "Toothless"})[0].tolist() == [1, 0]
    for steps in range(1, 99):  # noqa: B007
        _, reward, terminated, truncated, info = env.step(1)
        if terminated or truncated:
            break
    assert ((steps, terminated, truncated), reward, info) == (ending, 1, {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"game": FIGHT}, "Set opponent_argument"),
        ({"game": "Fite-v0"}, "no game 'Fite-v0'"),
        ({"game": "os.system"}, "not the class"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(SetupError, match=message):
        gymnasium.make(OLD_GYM, **settings).reset(options={"opponent": "Toothless"})


@pytest.mark.parametrize("actors", [None, Actors(1, chunk_steps=4), Actors(1, chunk_steps=4, free=True)])
def test_a_game_that_opens_once_at_a_time_is_learned_and_evaluated_against_each_opponent(actors):
    data = small_data(
        "sac",
        OLD_GYM,
        env_kwargs={"game": FIGHT, "game_kwargs": {"port": "port"}, "opponent_argument": "p2"},
        opponents=StableCycle(["Machete", "Toothless"], rounds=4),
        actors=actors,
        total_steps=240,
    )
    module = ALGORITHMS["sac"](discount=0.0, critic_learning_rate=0.01, actor_learning_rate=0.01)
    fit(module, data, Evaluation(every=120, episodes=2), watch := Watch())
    assert [watch.seen[-1][f"eval/episode_return/{name}"] for name in ("Machete", "Toothless")] == [5, 5]
    assert not Path("port").exists()
