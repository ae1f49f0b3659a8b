import itertools
import json

import numpy as np
import pytest

from lit_rl.envs.opponents import Fixed, Mixture, RandomCycle, StableCycle, Switch
from lit_rl.errors import SetupError
from support.commands import assert_same_run, callback, lit_rl, rows, small
from support.training import ALGORITHMS, Watch, fit, small_data


def course(schedule, episodes, seed=1):
    return "".join(schedule.choose(episode, 0, seed) for episode in episodes)


def test_a_stable_cycle_gives_the_remainder_to_the_last():
    assert course(StableCycle(["a", "b", "c"], rounds=8), range(16)) == "aabbcccc" * 2


def test_a_random_cycle_has_one_block_each_in_an_order_that_differs_by_cycle_and_env():
    schedule = RandomCycle(opponents := ["a", "b", "c"], rounds=30)
    cycles = [course(schedule, range(first, first + 30)) for first in range(0, 3000, 30)]
    orders = ["".join(name for name, _ in itertools.groupby(cycle)) for cycle in cycles]
    assert all(len(set(order)) == len(order) for order in orders)
    assert len({order for order in orders if len(order) == 3}) == 6
    assert "".join(cycles).count("a") / 3000 == pytest.approx(1 / 3, abs=0.06)
    assert course(schedule, range(60), seed=2) != cycles[0] + cycles[1]
    assert opponents == ["a", "b", "c"]


def test_a_mixture_follows_its_weights():
    drawn = course(Mixture(["a", "b", "c"], [1, 0, 3]), range(2000))
    assert (drawn.count("a") / 2000, drawn.count("b")) == (pytest.approx(0.25, abs=0.03), 0)
    with pytest.raises(SetupError, match="one number for each opponent"):
        Mixture(["a", "b"], [1])


@pytest.mark.parametrize("settings", [{}, {"num_envs": 2}, {"num_envs": 2, "num_workers": 2}])
def test_a_switch_falls_at_the_runs_env_step(settings):
    opponents = Switch(40, Fixed("up"), Fixed("down"))
    fit(
        ALGORITHMS["dqn"](), small_data("dqn", "Rivals-v0", opponents=opponents, **settings), watch := Watch()
    )
    assert [logged["train/episode_return"] for logged in watch.seen] == [10, 10, -10, -10, -10]


def test_a_schedule_resumes_and_evaluation_reports_each_opponent(capsys):
    schedule = {
        "class_path": "lit_rl.envs.opponents.RandomCycle",
        "init_args": {"opponents": ["up", "down"], "rounds": 3},
    }
    flags = {"data__env_id": "support.envs:Rivals-v0", "data__env_kwargs": None, "data__opponents": schedule}
    lit_rl(small("dqn/cartpole", "whole", **flags))
    for stop in (callback("Signal", at=60), []):
        lit_rl(small("dqn/cartpole", **flags) + stop)
    assert_same_run("whole", "run")
    assert [rows()[-1][f"eval/episode_return{name}"] for name in ("/up", "/down", "")] == [10, -10, 0]
    capsys.readouterr()
    assert lit_rl(["evaluate", "run", "--episodes=2", "--json"]) == 0
    opponents = json.loads(capsys.readouterr().out)["opponents"]
    np.testing.assert_array_equal(
        [opponents[name]["returns"] for name in ("up", "down")], [[10, 10], [-10, -10]]
    )
