"""Turns, endings, repeatability and settings."""

import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from pettingzoo.test import api_test, seed_test

from lit_rl.envs.robots import RobotsEnv, scripted_action
from lit_rl.envs.robots.bodies import BODY_RADIUS, CUBE_RADIUS
from lit_rl.envs.robots.rooms import ROOMS
from lit_rl.errors import SetupError

MIXED = {"lifting": 2, "pushing": 1, "throwing": 1}
EVERYTHING = {
    "team": MIXED,
    "room": "large_doors",
    "full_observation": False,
    "intention": "ramp",
    "intention_channels": "nonspatial",
    "history": True,
    "straight_distance": True,
    "inactivity": 5,
    "render_mode": "rgb_array",
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # its advice on dict observations
@pytest.mark.parametrize("settings", [{}, EVERYTHING])
def test_pettingzoo_accepts_it(settings):
    api_test(RobotsEnv(**settings), num_cycles=30)
    seed_test(lambda: RobotsEnv(**settings), num_cycles=10)


def test_three_robots_follow_a_trace_worked_out_by_hand(stage, aim):
    env = stage([(-0.2j, 0), (0, 0), (0.3505 + 0.2j, 0)], cubes=[0.3 - 0.2j, 0.2j], team={"rescue": 3})
    trace = [
        ("rescue_0", 0, 0.0, aim(30, tool=True)),  # 300 - 74 steps to the first cube
        ("rescue_1", 0, 0.0, aim(0, 10)),  # 30 steps of turning and 26 of driving
        ("rescue_2", 0, 0.0, aim(40)),  # its body meets the wall after 109.5 mm
        ("rescue_1", 56, 0.0, aim(-23, tool=True)),  # 60 of turning and 156 to the second cube
        ("rescue_2", 110, -0.25, aim(-30)),  # never finished
        ("rescue_0", 226, 1.0, aim(-30)),  # never finished
        ("rescue_0", 272, 0.0, None),
        ("rescue_1", 272, 1.0, None),
        ("rescue_2", 272, 0.0, None),
    ]
    for agent, time, reward, action in trace:
        _, accrued, terminated, truncated, info = env.last()
        assert (env.agent_selection, info["simulation_steps"], accrued) == (agent, time, reward)
        assert (terminated, truncated) == (action is None, False)
        env.step(action)
    assert not env.agents
    assert (info["cubes"], info["decisions"], info["collisions"]) == (2, 6, 1)


@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("full_observation", [True, False])
def test_the_books_balance_in_any_episode(play, room, full_observation):
    env = RobotsEnv(team=MIXED, room=room, full_observation=full_observation, time_limit=1500)
    rng = np.random.default_rng(0)

    def policy(env):
        return scripted_action(env) if rng.random() < 0.6 else rng.integers(32 * 32)

    earned, turns = Counter(), 0
    for obs, reward, terminated, truncated, info in play(env, 0, policy):
        agent, world = env.agent_selection, env.world
        earned[agent] += reward
        turns += 1
        carried = sum(robot.load is not None for robot in world.robots)
        assert len(world.cubes) + carried + info["cubes"] == (10 if "small" in room else 20)
        assert earned[agent] == pytest.approx(info["own_reward"])
        assert env.observation_space(agent).contains(obs)
        assert world.room.clearance(np.array([one.position for one in world.robots])).min() >= BODY_RADIUS
        assert world.room.clearance(np.array(world.cubes)).min() > CUBE_RADIUS - 0.002
        if not (terminated or truncated):
            assert agent == next(name for name, robot in env.robots.items() if robot.motion is None)
    assert turns - len(env.possible_agents) == info["decisions"]  # each action closes one transition
    assert info["cubes"] == sum(robot.cubes for robot in world.robots)


def test_inactivity_truncates_with_a_final_observation_for_everyone(play):
    env = RobotsEnv(team={"lifting": 3}, inactivity=4)
    turns = list(play(env, 0, policy=lambda env: 0))
    assert [turn[2:4] for turn in turns] == [(False, False)] * 12 + [(False, True)] * 3
    assert all(obs["marks"].any() and obs["fields"].any() for obs, *_ in turns[-3:])


def test_a_cube_restarts_the_count_of_inactivity(play):
    *_, (_, _, terminated, _, info) = play(RobotsEnv(inactivity=3), 0, scripted_action)
    assert terminated and info["decisions"] > 6


def test_the_time_limit_pays_for_the_way_so_far_and_uses_no_tool(stage, aim):
    start, heading = 0.425 + 0j, math.pi / 2
    env = stage([(start, heading)], [start + 0.1j], team={"lifting": 1}, time_limit=126, progress="straight")
    env.step(aim(10, tool=True))
    env.step(aim(40, tool=True))
    _, reward, terminated, truncated, info = env.last()
    assert (terminated, truncated, info["simulation_steps"], info["cubes"]) == (False, True, 126, 0)
    assert reward == pytest.approx(2 * 0.1)


def test_a_seed_and_the_actions_repeat_an_episode_in_an_env_with_another_past(play):
    settings = EVERYTHING | {"team": {"throwing": 2, "pushing": 1}, "room": "small_empty"}
    actions = []

    def policy(env):
        actions.append(scripted_action(env))
        return actions[-1]

    first = list(islice(play(RobotsEnv(**settings), 3, policy), 40))
    used = RobotsEnv(**settings)
    other = list(play(used, 4))
    np.testing.assert_equal(list(islice(play(used, 3, lambda env: actions.pop(0)), 40)), first)
    assert not np.array_equal(other[0][0]["marks"], first[0][0]["marks"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rooom": "small_empty"}, "no setting 'rooom'. Did you mean 'room'"),
        ({"room": "large_door"}, "room must be .* Did you mean 'large_doors'"),
        ({"team": {"lifter": 2}}, "type in team .* Did you mean 'lifting'"),
        ({"team": {}}, "team must map"),
        ({"team": ["lifting"]}, "team must map"),
        ({"team": {"lifting": 0}}, r"team\['lifting'\]"),
        ({"team": {"lifting": 9}}, "at most 8"),
        ({"team": {"lifting": 1, "rescue": 1}}, "team cannot mix"),
        ({"map_size": 97}, "map_size"),
        ({"map_size": "32"}, "map_size must be a number"),
        ({"pixels_per_metre": math.nan}, "pixels_per_metre"),
        ({"pixels_per_metre": 16, "room": "small_divider"}, "pixels_per_metre in small_divider"),
        ({"full_observation": "no"}, "full_observation"),
        ({"intention": "rmap"}, "intention must be .* Did you mean 'ramp'"),
        ({"intention_channels": True}, "intention_channels"),
        ({"straight_distance": True}, "straight_distance needs a receptacle"),
        ({"progress": "near"}, "progress"),
        ({"inactivity": 0}, "inactivity"),
        ({"time_limit": 0.5}, "time_limit"),
        ({"render_mode": "human"}, "render_mode"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SetupError, match=message):
        RobotsEnv(**settings)


@pytest.mark.parametrize("action", [-1, 32 * 32])
def test_an_action_outside_the_space_is_refused(action):
    env = RobotsEnv(team={"pushing": 1})
    env.reset(seed=0)
    with pytest.raises(ValueError, match="pushing_0 must be from 0 to 1023"):
        env.step(action)


@pytest.mark.parametrize("room", ["small_divider", "large_rooms"])
def test_the_picture_suits_video_and_has_y_up(stage, room):
    env = stage([(-0.3 + 0.15j, 0)], [0.3 - 0.15j], team={"lifting": 1}, room=room, render_mode="rgb_array")
    image = env.render()
    height, width, _ = image.shape
    assert image.dtype == np.uint8 and height % 16 == width % 16 == 0
    assert image[height // 2 - 67, width // 2 - 134].argmax() == 2  # a blue robot
    assert image[height // 2 + 67, width // 2 + 134].tolist() == [250, 196, 60]  # a yellow cube
